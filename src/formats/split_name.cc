#include "formats/split_name.h"

#include <fmt/format.h>

#include "base/strings.h"

namespace plimsoll {
namespace {

constexpr size_t kDigits = 5;
constexpr std::string_view kOf = "-of-";

/// 0 unless `text` starts with five digits.
uint32_t five_digits(std::string_view text) {
  return text.size() < kDigits ? 0 : parse_exact<uint32_t>(text.substr(0, kDigits)).value_or(0);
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

std::string first_part_of(const std::string& name) {
  const std::optional<SplitName> split = SplitName::parse(name);
  return split ? split->part(1) : name;
}

}  // namespace plimsoll
