#pragma once

// A schema's `pattern`, matched by PCRE2 within limits on time and memory.

#include <cstdint>
#include <optional>
#include <string_view>

namespace plimsoll::validator {

constexpr uint64_t kPatternPeakBytes = 768 << 10;

/// Nothing if the pattern is not understood, or needs too many steps. `work` grows with the time spent.
std::optional<bool> contains_match(std::string_view pattern, std::string_view text, uint64_t& work);

}  // namespace plimsoll::validator
