#pragma once

// Does Python's string operations on UTF-8. A character is a byte with the continuation bytes after it, so invalid text
// passes through unharmed.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "jinja/budget.h"

namespace plimsoll::jinja {

constexpr size_t kNotFound = std::string_view::npos;

/// Both are empty for an empty text.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);
char32_t code_point(std::string_view character);
void append_code_point(Text& out, char32_t code);
size_t count_characters(std::string_view text);
/// The byte offset of character `index`, or the text's size if there are fewer.
size_t character_offset(std::string_view text, size_t index);

template <class Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    text.remove_prefix(character.size());
    visit(character);
  }
}

bool is_space(char32_t code);
bool is_letter(char32_t code);
bool is_decimal(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_printable(char32_t code);

enum class Case : uint8_t { kLower, kUpper, kCapitalized, kTitle, kSwapped };
Text change_case(std::string_view text, Case wanted);
/// str.islower() for kLower, and str.isupper() for kUpper.
bool has_case(std::string_view text, Case wanted);

enum class Side : uint8_t { kLeft, kRight, kBoth };
/// Strips white space, unless `characters` is given.
std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> characters = {});

/// Byte offsets, or kNotFound.
size_t find_first(std::string_view text, std::string_view needle);
size_t find_last(std::string_view text, std::string_view needle);

void for_each_line(std::string_view text, bool keep_ends, const std::function<void(std::string_view)>& visit);
/// Appends nothing for a negative `times`.
void append_repeated(Text& out, std::string_view piece, int64_t times);

}  // namespace plimsoll::jinja
