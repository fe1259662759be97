#pragma once

// Normalizes, lowers and trims Unicode text as the `tokenizers` library does.

#include <cstddef>
#include <string>
#include <string_view>

#include "text/limits.h"

namespace plimsoll {

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };

// Invalid UTF-8 passes through these unchanged, and counts as neither white space nor a word.
std::string to_normal_form(std::string_view text, NormalForm form, const GrowthLimit& limit);
std::string to_lowercase(std::string_view text);
std::string_view trim_left(std::string_view text);
std::string_view trim_right(std::string_view text);
bool starts_with_word_character(std::string_view text);
bool ends_with_word_character(std::string_view text);

}  // namespace plimsoll
