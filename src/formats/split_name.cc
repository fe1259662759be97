#include "formats/split_name.h"

#include <fmt/format.h>

#include <charconv>

namespace plimsoll {
namespace {

constexpr size_t kDigits = 5;
constexpr std::string_view kOf = "-of-";

/// 0 unless `text` starts with five digits.
uint32_t five_digits(std::string_view text) {
  uint32_t number = 0;
  if (text.size() < kDigits) return 0;
  const char* end = text.data() + kDigits;
  return std::from_chars(text.data(), end, number).ptr == end ? number : 0;
}

}  // namespace

std::optional<SplitName> SplitName::parse(std::string_view name) {
  const size_t of = name.rfind(kOf);
  if (of == std::string_view::npos || of <= kDigits || name[of - kDigits - 1] != '-') return std::nullopt;
  const uint32_t number = five_digits(name.substr(of - kDigits));
  const uint32_t count = five_digits(name.substr(of + kOf.size()));
  if (number == 0 || number > count) return std::nullopt;
  return SplitName{std::string(name.substr(0, of - kDigits - 1)), number, count,
                   std::string(name.substr(of + kOf.size() + kDigits))};
}

std::string SplitName::part(uint32_t part_number) const {
  return fmt::format("{}-{:05}-of-{:05}{}", stem, part_number, count, extension);
}

}  // namespace plimsoll
