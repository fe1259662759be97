#include "jinja/numbers.h"

#include <charconv>
#include <cmath>
#include <limits>

#include "base/strings.h"
#include "jinja/text.h"

namespace plimsoll::jinja {
namespace {

struct Numeral {
  bool negative = false;
  Text digits;  ///< In lower case, without the sign and the underscores. Empty if they were misplaced.
};

Numeral read_numeral(std::string_view text) {
  text = strip(text, Side::kBoth);
  spend(4 + text.size());
  Numeral numeral{.negative = text.starts_with('-')};
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  if (text.starts_with('-') || text.starts_with('_') || text.ends_with('_') || contains(text, "__")) return {};
  for (const char byte : text) {
    if (byte != '_') numeral.digits += byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
  }
  return numeral;
}

}  // namespace

void reject_overflow() { reject("an integer does not fit in 64 bits"); }

std::optional<int64_t> parse_integer(std::string_view text, int64_t base) {
  const Numeral numeral = read_numeral(text);
  std::string_view digits = numeral.digits;
  for (const auto& [prefix, its_base] : {std::pair{"0b", 2}, {"0o", 8}, {"0x", 16}}) {
    if ((base == 0 || base == its_base) && digits.starts_with(prefix)) {
      digits.remove_prefix(2);
      base = its_base;
    }
  }
  if (base == 0) base = 10;
  if (base < 2 || base > 36 || digits.empty()) return std::nullopt;
  uint64_t magnitude = 0;
  const char* last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, magnitude, static_cast<int>(base));
  if (end != last) return std::nullopt;
  if (error != std::errc() || magnitude > std::numeric_limits<int64_t>::max()) reject_overflow();
  return numeral.negative ? -static_cast<int64_t>(magnitude) : static_cast<int64_t>(magnitude);
}

std::optional<double> parse_real(std::string_view text) {
  const Numeral numeral = read_numeral(text);
  const Text& digits = numeral.digits;
  double number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (digits.empty() || end != digits.data() + digits.size() || digits.ends_with(')')) return std::nullopt;
  if (error != std::errc()) number = !contains(digits, "e-") ? std::numeric_limits<double>::infinity() : 0;
  return numeral.negative ? -number : number;
}

int64_t truncate_real(double number) {
  if (!(std::abs(number) < 0x1p63)) reject_overflow();
  return static_cast<int64_t>(number);
}

std::string real_repr(double number) {
  spend(8);
  if (std::isnan(number)) return "nan";
  const bool fixed = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  char buffer[40];
  const auto style = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(buffer, std::to_chars(buffer, std::end(buffer), number, style).ptr);
  if (fixed && !contains(text, '.')) text += ".0";
  return text;
}

std::string format_real(double number, char style, int64_t precision) {
  constexpr int64_t kMaxPrecision = 100;
  if (precision > kMaxPrecision) reject("a precision is above {}", kMaxPrecision);
  if (std::isnan(number)) return "nan";
  char buffer[320 + kMaxPrecision];
  using Format = std::chars_format;
  const Format format = style == 'e' ? Format::scientific : style == 'f' ? Format::fixed : Format::general;
  std::string text(buffer, std::to_chars(buffer, std::end(buffer), number, format, static_cast<int>(precision)).ptr);
  spend(8 + text.size());
  return text;
}

}  // namespace plimsoll::jinja
