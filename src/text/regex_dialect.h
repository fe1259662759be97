#pragma once

#include <string>
#include <string_view>

namespace plimsoll {

/// Rewrites a pattern for Oniguruma, which the `tokenizers` library uses, so that PCRE2 gives it the same meaning,
/// and puts a callout at every point that matching can backtrack to, so that its work can be counted.
/// Throws kBadModel for syntax that has no translation here.
std::string oniguruma_to_pcre2(std::string_view pattern);

}  // namespace plimsoll
