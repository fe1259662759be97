#pragma once

// Checks a JSON text against a whole schema, with valijson. docs/tools.md has the limits.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace plimsoll::validator {

constexpr size_t kLongestText = 256 << 10;  ///< Of a schema, and of what is checked.
constexpr uint64_t kPeakBytes = 7 << 20;

/// The text of a schema, without its titles and descriptions.
std::string compact_schema(const Json& schema);

/// What is wrong with the text, with the path of the value, to follow a subject such as "the answer". Nothing if it is
/// valid, or if that cannot be told: a part of the schema that is malformed, elsewhere or past a limit counts as met.
std::optional<std::string> find_fault(std::string_view schema, std::string_view text);

}  // namespace plimsoll::validator
