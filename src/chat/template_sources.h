#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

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

}  // namespace plimsoll
