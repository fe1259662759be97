#pragma once

#include <string>
#include <vector>

#include "base/byte_source.h"

namespace plimsoll {

/// Fetched along with safetensors weights, so that the model then works offline for every command.
inline constexpr const char* kCompanionFiles[] = {"config.json",
                                                  "generation_config.json",
                                                  "tokenizer.json",
                                                  "tokenizer_config.json",
                                                  "special_tokens_map.json",
                                                  "chat_template.jinja",
                                                  "chat_template.json",
                                                  "additional_chat_templates/tool_use.jinja"};

/// The files that model.safetensors.index.json names. The names are not checked.
std::vector<std::string> indexed_shards(const ByteSource& index);

}  // namespace plimsoll
