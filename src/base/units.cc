#include "base/units.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <optional>

#include "base/ascii.h"
#include "base/fail.h"
#include "base/strings.h"

namespace plimsoll {
namespace {

using Wide = __uint128_t;

/// What is being parsed, for messages.
struct QuantityText {
  std::string_view text;
  std::string_view noun;
  std::string_view examples;

  [[noreturn]] void refuse(std::string_view fault) const { refuse(fault, examples); }
  [[noreturn]] void refuse(std::string_view fault, std::string_view fix) const {
    fail(ErrorKind::kUsage, fmt::format("bad_{}", noun), "the {} \"{}\" {}; write {}", noun, printable(text, 40), fault,
         fix);
  }
};

struct Quantity {
  uint64_t whole = 0;
  std::string_view fraction;  ///< The digits after the point.
  std::string unit;           ///< In lower case.
};

std::string_view trimmed(std::string_view text) { return trim_both(text, " \t"); }

/// A comma is a decimal mark in some countries and groups thousands in others.
[[noreturn]] void refuse_comma(const QuantityText& request) {
  std::string with_point = printable(trimmed(request.text), 40);
  std::string without = with_point;
  const size_t commas = std::erase(without, ',');
  std::replace(with_point.begin(), with_point.end(), ',', '.');
  const bool could_be_decimal = commas == 1 && !contains(without, '.');
  request.refuse("has a comma, which is ambiguous", could_be_decimal ? with_point + " or " + without : without);
}

Quantity split(const QuantityText& request) {
  std::string_view rest = trimmed(request.text);
  if (rest.starts_with('-')) request.refuse("is negative");
  Quantity quantity;
  const std::string_view whole = consume_digits(rest);
  if (rest.starts_with(',')) refuse_comma(request);
  if (consume_prefix(rest, ".")) quantity.fraction = consume_digits(rest);
  if (whole.empty() && quantity.fraction.empty()) request.refuse("is not a number");
  if (std::from_chars(whole.data(), whole.data() + whole.size(), quantity.whole).ec == std::errc::result_out_of_range) {
    request.refuse("is too large");
  }
  quantity.unit = lower_ascii(trimmed(rest));
  return quantity;
}

std::optional<uint64_t> unit_value(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string_view suffix = unit.substr(1);
  const bool is_binary = suffix.empty() || suffix == "i" || suffix == "ib";
  if (power == std::string_view::npos || (!is_binary && suffix != "b")) return std::nullopt;
  uint64_t value = 1;
  for (size_t i = 0; i <= power; ++i) value *= is_binary ? 1024 : 1000;
  return value;
}

struct Product {
  Wide value = 0;  ///< Rounded down.
  bool is_whole = true;
};

/// In integers, because a double would make 4.1 GB one byte short.
Product multiply(const Quantity& quantity, uint64_t factor) {
  Product product;
  for (auto digit = quantity.fraction.rbegin(); digit != quantity.fraction.rend(); ++digit) {
    product.value += Wide{factor} * static_cast<unsigned>(*digit - '0');
    product.is_whole = product.is_whole && product.value % 10 == 0;
    product.value /= 10;
  }
  product.value += Wide{factor} * quantity.whole;
  return product;
}

uint64_t narrow(Wide value, const QuantityText& request) {
  if (value > std::numeric_limits<uint64_t>::max()) request.refuse("is too large");
  return static_cast<uint64_t>(value);
}

}  // namespace

uint64_t parse_size(std::string_view text, uint64_t available_bytes) {
  const QuantityText request{text, "size", "it like 512M, 1.5G, 8GB or 80%"};
  const Quantity quantity = split(request);
  if (quantity.unit == "%") return narrow(multiply(quantity, available_bytes).value / 100, request);
  const std::optional<uint64_t> unit = unit_value(quantity.unit);
  if (!unit) request.refuse("has an unknown unit");
  const Product bytes = multiply(quantity, *unit);
  if (*unit == 1 && !bytes.is_whole) request.refuse("is not a whole number of bytes");
  return narrow(bytes.value, request);
}

uint64_t parse_count(std::string_view text) {
  const QuantityText request{text, "count", "it like 4096 or 32k"};
  const Quantity quantity = split(request);
  const std::optional<uint64_t> unit = unit_value(quantity.unit);
  if (!unit || quantity.unit.ends_with('b')) request.refuse("has an unknown unit");
  const Product count = multiply(quantity, *unit);
  if (!count.is_whole) request.refuse("is not a whole number");
  return narrow(count.value, request);
}

std::string format_bytes(uint64_t bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1023.5; value /= 1024) ++unit;
  const int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f} {}", value, decimals, kUnits[unit]);
}

std::string format_count(uint64_t count) {
  constexpr const char* kUnits[] = {"K", "M", "B", "T"};
  if (count < 1000) return std::to_string(count);
  double value = static_cast<double>(count) / 1000;
  size_t unit = 0;
  for (; value >= 999.95 && unit + 1 < std::size(kUnits); value /= 1000) ++unit;
  return fmt::format("{:.{}f} {}", value, value >= 9.995 ? 1 : 2, kUnits[unit]);
}

}  // namespace plimsoll
