#include "base/csv.h"

#include <cmath>
#include <functional>

#include "base/ascii.h"
#include "base/strings.h"
#include "base/utf8.h"

namespace plimsoll {
namespace {

/// "1,234" or "12.345.678", and not "0,125" or "1234.567".
bool is_grouped_by(std::string_view digits, std::string_view separator) {
  const size_t first = digits.find(separator);
  if (first > 3 || !is_all_digits(digits.substr(0, first)) || digits[0] == '0') return false;
  for (digits.remove_prefix(first); !digits.empty(); digits.remove_prefix(separator.size() + 3)) {
    if (!digits.starts_with(separator) || digits.size() < separator.size() + 3) return false;
    if (!is_all_digits(digits.substr(separator.size(), 3))) return false;
  }
  return true;
}

}  // namespace

std::optional<std::string> table_text(std::string bytes) {
  const std::optional<std::string> decoded = decode_saved_text(std::move(bytes));
  if (!decoded || decoded->find('\0') != std::string::npos) return std::nullopt;
  const bool is_utf8 = find_invalid_utf8(*decoded) == std::string::npos;
  std::string text;
  char previous = 0;
  for (const char byte : *decoded) {
    if (!is_utf8 && static_cast<unsigned char>(byte) >= 0x80) {
      append_utf8(text, static_cast<unsigned char>(byte));
    } else if (byte != '\n' || previous != '\r') {
      text += byte == '\r' ? '\n' : byte;
    }
    previous = byte;
  }
  return text;
}

std::optional<std::vector<std::string>> take_record(std::string_view& rest, char delimiter) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  bool blank = true;
  while (!rest.empty()) {
    const char letter = rest.front();
    rest.remove_prefix(1);
    if (letter == '"' && quoted && rest.starts_with('"')) {
      fields.back() += letter;
      rest.remove_prefix(1);
    } else if (letter == '"' && (quoted || blank)) {
      quoted = !quoted;
      blank = false;
    } else if (letter == '\n' && !quoted) {
      break;
    } else if (letter == delimiter && !quoted) {
      fields.emplace_back();
      blank = true;
    } else {
      fields.back() += letter;
      blank = blank && letter == ' ';
    }
  }
  if (quoted) return std::nullopt;
  for (std::string& field : fields) field = std::string(trim_spaces(field));
  return fields;
}

bool is_blank_cell(std::string_view cell) {
  constexpr std::string_view kBlanks[] = {"", "-", "n/a", "na", "null"};
  return contains(kBlanks, lower_ascii(cell));
}

std::string normalize_heading(std::string_view heading, std::string_view keep) {
  std::string key = lower_ascii(heading);
  std::erase_if(
      key, [&](char byte) { return (byte < 'a' || byte > 'z') && !is_ascii_digit(byte) && !contains(keep, byte); });
  return key;
}

std::optional<double> number_with_mark(std::string_view text, char mark) {
  const bool is_negative = consume_one_of(text, "+-") == '-';
  const size_t at = std::min(text.find(mark), text.size());
  std::string digits(text.substr(0, at));
  for (const std::string_view separator : {",", ".", " ", "'", "\u2019", "\u00a0", "\u202f"}) {
    if (is_grouped_by(digits, separator)) std::erase_if(digits, std::not_fn(is_ascii_digit));
  }
  if (contains(digits, '.') || digits.starts_with('-')) return std::nullopt;
  if (at < text.size()) digits += "." + std::string(text.substr(at + 1));
  const std::optional<double> value = parse_exact<double>(is_negative ? "-" + digits : digits);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

}  // namespace plimsoll
