#pragma once

// Finds a model's chat templates and special tokens in its files.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace plimsoll {

struct Checkpoint;

/// Texts by variable name, such as "bos_token".
using SpecialTokens = std::map<std::string, std::string, std::less<>>;

/// What a model's files say about chatting, found as transformers finds it.
struct TemplateSources {
  std::optional<std::string> usual;
  std::optional<std::string> with_tools;  ///< The one named "tool_use".
  SpecialTokens special_tokens;
};

TemplateSources read_template_sources(const Checkpoint& checkpoint);
/// Leaves the model's templates unread, so that a damaged one can be replaced.
SpecialTokens read_special_tokens(const Checkpoint& checkpoint);

/// A file that the user gave: Jinja, or JSON as transformers writes it (chat_template.json, tokenizer_config.json, or
/// the value of their "chat_template"). `usual` is always set. Throws kUsage for JSON that holds no template.
TemplateSources parse_template_file(std::string text, std::string_view name);
/// Gives the user's templates the model's special tokens, and the messages with which its Modelfile opens a chat.
void adapt_to_model(TemplateSources& sources, const Checkpoint& checkpoint);

}  // namespace plimsoll
