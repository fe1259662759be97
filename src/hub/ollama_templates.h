#pragma once

// Chat templates for the families whose blobs have none, since Ollama formats their chats in Go.

#include <string>
#include <string_view>

#include "formats/gguf_metadata.h"

namespace plimsoll {

constexpr const char* kChatTemplateKey = "tokenizer.chat_template";

/// The Jinja that writes what Ollama would, given its Go template and the name of its renderer; either may be empty.
/// For a format that is not known, one that refuses every chat. Empty for a model that only continues texts.
std::string stand_in_template(const GgufMetadata& metadata, std::string go_template, std::string_view renderer);

}  // namespace plimsoll
