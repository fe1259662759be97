#pragma once

// Translates the headers of GGUF files that Ollama's converter wrote, and supplies the chat templates that they lack.

#include "formats/checkpoint.h"

namespace plimsoll {

/// Ollama's own converter writes GGUF files whose keys and tensor names differ from llama.cpp's. This gives such a
/// header llama.cpp's, and throws kBadModel for a layout that no renaming mends. Files are told by their content, so
/// a blob named by its path is translated too. Returns whether the file is one that llama.cpp would not read rightly.
bool translate_ollama_gguf(Checkpoint& checkpoint);

constexpr const char* kChatTemplateKey = "tokenizer.chat_template";

/// The Jinja that writes what Ollama would, given its Go template and the name of its renderer; either may be empty.
/// For a format that is not known, one that refuses every chat. Empty for a model that only continues texts.
std::string fallback_template(const GgufMetadata& metadata, std::string go_template, std::string_view renderer);

}  // namespace plimsoll
