#include "grammar/number_range.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>

namespace plimsoll::grammar {
namespace {

constexpr size_t kDecimals = 15;

/// Numbers that are not negative. Digits are numbered by how many follow them, all decimals counted.
class Magnitudes {
 public:
  Magnitudes(Builder& builder, bool integers_only, NodeId next)
      : builder_(builder), decimals_(integers_only ? 0 : kDecimals), unconstrained_{next} {}

  NodeId between(Fixed low, Fixed high) {
    if (low > high) return kNever;
    const std::string least = digits_of(low);
    const std::string most = digits_of(high);
    NodeId ways = kNever;
    for (size_t length = least.size(); length <= most.size(); ++length) {
      ways = builder_.either(ways, digits(length == least.size() ? least : "1" + std::string(length - 1, '0'),
                                          length == most.size() ? most : std::string(length, '9')));
    }
    return ways;
  }

 private:
  std::string digits_of(Fixed value) const {
    std::string text;
    if (decimals_ == 0) value /= kFixedOne;
    for (; value > 0 || text.size() <= decimals_; value /= 10) text.insert(0, 1, static_cast<char>('0' + value % 10));
    return text;
  }

  /// What comes when `count` digits are left: the point, if it is due, or the end in place of decimals that are all 0.
  NodeId lead_into(NodeId more, size_t count, bool may_end) {
    if (count == decimals_) more = builder_.literal(".", more);
    return count <= decimals_ && may_end ? builder_.either(more, unconstrained_[0]) : more;
  }

  NodeId any_digits(size_t count) {
    while (unconstrained_.size() <= count) {
      const NodeId more = builder_.byte(byte_range('0', '9'), unconstrained_.back());
      unconstrained_.push_back(lead_into(more, unconstrained_.size(), true));
    }
    return unconstrained_[count];
  }

  /// The bounds have the same length.
  NodeId digits(std::string_view low, std::string_view high) {
    const bool from_zero = low.find_first_not_of('0') == std::string_view::npos;
    if (from_zero && high.find_first_not_of('9') == std::string_view::npos) return any_digits(low.size());
    const size_t rest = low.size() - 1;
    const auto then = [&](char digit, std::string_view least, std::string_view most) {
      return builder_.byte(byte_range(digit, digit), digits(least, most));
    };
    if (low[0] == high[0]) return lead_into(then(low[0], low.substr(1), high.substr(1)), low.size(), from_zero);
    NodeId ways = then(low[0], low.substr(1), std::string(rest, '9'));
    ways = builder_.either(ways, builder_.byte(byte_range(low[0] + 1, high[0] - 1), any_digits(rest)));
    ways = builder_.either(ways, then(high[0], std::string(rest, '0'), high.substr(1)));
    return lead_into(ways, low.size(), from_zero);
  }

  Builder& builder_;
  size_t decimals_;
  std::vector<NodeId> unconstrained_;  ///< By the count of digits left.
};

}  // namespace

Fixed fixed_at_least(double value) {
  if (!(std::abs(value) < 1e19)) return value < 0 ? -kLargestFixed - 1 : kLargestFixed + 1;
  std::array<char, 400> text{};
  const char* end =
      std::to_chars(text.data(), text.data() + text.size(), std::abs(value), std::chars_format::fixed).ptr;
  const std::string_view digits(text.data(), end - text.data());
  const size_t point = std::min(digits.find('.'), digits.size());
  Fixed magnitude = 0;
  for (size_t i = 0; i <= point + kDecimals; ++i) {
    if (i != point) magnitude = 10 * magnitude + (i < digits.size() ? digits[i] - '0' : 0);
  }
  return value < 0 ? -magnitude : magnitude + (digits.size() > point + 1 + kDecimals ? 1 : 0);
}

Fixed next_multiple(Fixed value, Fixed step) { return (value / step + (value % step > 0 ? 1 : 0)) * step; }

NodeId add_number_range(Builder& builder, Fixed low, Fixed high, bool integers_only, NodeId next) {
  const Fixed step = integers_only ? kFixedOne : 1;
  low = next_multiple(std::max(low, -kLargestFixed), step);
  high = -next_multiple(-std::min(high, kLargestFixed), step);
  Magnitudes magnitudes(builder, integers_only, next);
  const NodeId negative = builder.literal("-", magnitudes.between(std::max(-high, step), -low));
  return builder.either(negative, magnitudes.between(std::max<Fixed>(low, 0), high));
}

}  // namespace plimsoll::grammar
