#pragma once

// Matches a schema's `pattern` with PCRE2, within limits on time and memory.

#include <cstdint>
#include <optional>
#include <string_view>

namespace plimsoll::validator {

/// Nothing if the pattern is not understood, or needs too many steps. `work` grows with the time spent.
std::optional<bool> contains_match(std::string_view pattern, std::string_view text, uint64_t& work);

}  // namespace plimsoll::validator
