#include "jinja/text.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/utf8.h"

namespace plimsoll::jinja {
namespace {

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

bool is_cased(char32_t code) { return is_lower(code) || is_upper(code) || category(code) == UTF8PROC_CATEGORY_LT; }

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

/// A letter without a capital of its own, such as ß or ﬁ, becomes the capitals of its case folding.
void append_capital(Text& out, char32_t code, bool title) {
  int32_t folded[4] = {};
  const auto letter = static_cast<int32_t>(code);
  const auto size = code < 0x80 ? 1 : utf8proc_decompose_char(letter, folded, 4, UTF8PROC_CASEFOLD, nullptr);
  if (size < 2 || size > 4 || is_upper(code)) {
    append_code_point(out, title ? utf8proc_totitle(letter) : utf8proc_toupper(letter));
    return;
  }
  for (int i = 0; i < size; ++i) append_code_point(out, title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]));
}

void append_small(Text& out, char32_t code, bool ends_word) {
  if (code == U'İ') {
    out += "i\u0307";
  } else {
    append_code_point(out, code == U'Σ' && ends_word ? U'ς' : utf8proc_tolower(static_cast<int32_t>(code)));
  }
}

}  // namespace

std::string_view first_character(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && is_utf8_continuation(text[size])) ++size;
  spend(1 + size / 8);
  return text.substr(0, size);
}

std::string_view last_character(std::string_view text) {
  size_t start = text.empty() ? 0 : text.size() - 1;
  while (start > 0 && is_utf8_continuation(text[start])) --start;
  spend(1 + (text.size() - start) / 8);
  return text.substr(start);
}

char32_t code_point(std::string_view character) {
  if (character.empty()) return 0;
  if (character.size() == 1 && (character[0] & 0x80) == 0) return static_cast<unsigned char>(character[0]);
  const Utf8Char decoded = decode_utf8(character);
  return decoded.length == character.size() ? decoded.code_point : kReplacementCharacter;
}

void append_code_point(Text& out, char32_t code) {
  std::string bytes;
  append_utf8(bytes, code);
  out += std::string_view(bytes);
}

size_t count_characters(std::string_view text) {
  spend(1 + text.size() / 8);
  return text.empty() ? 0 : 1 + count_code_points(text.substr(1));
}

size_t character_offset(std::string_view text, size_t index) {
  size_t offset = 0;
  while (index > 0 && offset < text.size()) {
    ++offset;
    if (offset == text.size() || !is_utf8_continuation(text[offset])) --index;
  }
  spend(1 + offset / 8);
  return offset;
}

bool is_space(char32_t code) {
  return code == '\t' || code == 0x1f || is_line_break(code) || category(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}

bool is_decimal(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }

bool is_alphanumeric(char32_t code) {
  return is_letter(code) || (category(code) >= UTF8PROC_CATEGORY_ND && category(code) <= UTF8PROC_CATEGORY_NO);
}

bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }

bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }

bool is_printable(char32_t code) {
  return code == ' ' || (category(code) != UTF8PROC_CATEGORY_CN && category(code) < UTF8PROC_CATEGORY_ZS);
}

Text change_case(std::string_view text, Case wanted) {
  spend(2 * text.size());
  Text out;
  bool after_cased = false;
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    text.remove_prefix(character.size());
    const char32_t code = code_point(character);
    const bool title = (wanted == Case::kCapitalized && out.empty()) || (wanted == Case::kTitle && !after_cased);
    if (code == kReplacementCharacter) {
      out += character;
    } else if (title || wanted == Case::kUpper || (wanted == Case::kSwapped && is_lower(code))) {
      append_capital(out, code, title);
    } else {
      append_small(out, code, code == U'Σ' && after_cased && !is_cased(code_point(first_character(text))));
    }
    after_cased = is_cased(code);
  }
  return out;
}

bool has_case(std::string_view text, Case wanted) {
  bool any = false;
  bool all = true;
  for_each_character(text, [&](std::string_view character) {
    const char32_t code = code_point(character);
    if (!is_cased(code)) return;
    any = true;
    all = all && (wanted == Case::kLower ? is_lower(code) : is_upper(code));
  });
  return any && all;
}

std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> characters) {
  const auto strippable = [&](std::string_view character) {
    return characters ? find_first(*characters, character) != kNotFound : is_space(code_point(character));
  };
  while (side != Side::kRight && !text.empty() && strippable(first_character(text))) {
    text.remove_prefix(first_character(text).size());
  }
  while (side != Side::kLeft && !text.empty() && strippable(last_character(text))) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

// Both searches pay for each place that they try, so a needle that nearly matches everywhere is not free.
size_t find_first(std::string_view text, std::string_view needle) {
  if (needle.empty()) return 0;
  for (size_t from = 0; from + needle.size() <= text.size();) {
    const size_t at = std::min(text.find(needle[0], from), text.size());
    spend_on_block(at - from + needle.size());
    if (text.substr(at).starts_with(needle)) return at;
    from = at + 1;
  }
  return kNotFound;
}

size_t find_last(std::string_view text, std::string_view needle) {
  for (; text.size() >= needle.size(); text.remove_suffix(1)) {
    spend_on_block(needle.size());
    if (text.ends_with(needle)) return text.size() - needle.size();
  }
  return kNotFound;
}

void for_each_line(std::string_view text, bool keep_ends, const std::function<void(std::string_view)>& visit) {
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string_view character = first_character(text.substr(at));
    const size_t end = at + (text.substr(at).starts_with("\r\n") ? 2 : character.size());
    if (is_line_break(code_point(character))) {
      visit(text.substr(start, (keep_ends ? end : at) - start));
      start = end;
    }
    at = end;
  }
  if (start < text.size()) visit(text.substr(start));
}

void append_repeated(Text& out, std::string_view piece, int64_t times) {
  if (times <= 0 || piece.empty()) return;
  require_room(times, piece.size());
  spend(times / 2);
  out.reserve(out.size() + times * piece.size());
  for (int64_t i = 0; i < times; ++i) out += piece;
}

}  // namespace plimsoll::jinja
