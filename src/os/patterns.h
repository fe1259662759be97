#pragma once

// Matches shell patterns and extended regular expressions, as the C library does.

#include <functional>
#include <string>

namespace plimsoll::os {

/// With *, ? and [...], all of which match dots and slashes too.
bool matches_glob(const char* glob, const char* text);

/// Tells whether the expression matches anywhere in a text.
using RegexSearch = std::function<bool(const std::string& text)>;
/// Empty if it is not a valid expression.
RegexSearch compile_extended_regex(const std::string& expression);

}  // namespace plimsoll::os
