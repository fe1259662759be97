#include "grammar/number_range.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace plimsoll::grammar {
namespace {

__extension__ using WideInteger = __int128;

constexpr uint16_t kMostDecimals = 400;  // Bounded, or a model that is unsure writes digits for ever.
constexpr int kDigitsOfDouble = 17;
constexpr int kLargestOrder = 308;            // Every number of this order is a finite double.
constexpr int kMostDigitsBeforeExponent = 3;  // Before the point, under a bound. Each costs a copy of the comparisons.
constexpr double kLargestDouble = std::numeric_limits<double>::max();
constexpr double kSmallestDouble = std::numeric_limits<double>::denorm_min();

/// 0.digits times 10 to the power `order`. Neither the first digit nor the last is 0.
struct Decimal {
  std::string digits;
  int order = 0;
};

/// Of a positive number. It is the shortest that reads back as `value`, or exact where a 64-bit integer may be meant.
Decimal decimal_of(double value, int offset = 0) {
  const bool is_exact = value >= 0x1p53 && value <= 0x1p64;
  const std::string text =
      is_exact ? fmt::format("{}", static_cast<WideInteger>(value) + offset) : fmt::format("{}", value);
  const size_t exponent = text.find('e');
  Decimal decimal{text.substr(0, exponent), exponent == std::string::npos ? 0 : std::stoi(text.substr(exponent + 1))};
  const size_t point = std::min(decimal.digits.find('.'), decimal.digits.size());
  decimal.digits.erase(point, 1);
  const size_t zeros = decimal.digits.find_first_not_of('0');
  decimal.order += static_cast<int>(point) - static_cast<int>(zeros);
  decimal.digits = decimal.digits.substr(zeros, decimal.digits.find_last_not_of('0') + 1 - zeros);
  return decimal;
}

/// The spellings of numbers without their sign. A `place` counts the digits after the point, or if it is negative,
/// those still to come before it.
class UnsignedNumberBuilder {
 public:
  enum class Kind : uint8_t { kAny, kIntegers, kIntegersWithoutPoint };

  UnsignedNumberBuilder(Builder& builder, Kind kind)
      : builder_(builder),
        kind_(kind),
        digit_(builder.byte(byte_range('0', '9'), kReturn)),
        zero_(builder.literal("0", kReturn)) {}

  NodeId zero(bool with_exponents) {
    const NodeId plain = builder_.literal("0", zeros(0, {}));
    return with_exponents ? builder_.either(plain, builder_.literal("0", zeros(0, {{-99, 99}}))) : plain;
  }

  NodeId plain(const Decimal& low, const Decimal& high) {
    NodeId ways = kNever;
    by_order(low, high, [&](std::string_view least, Ceiling most, int first, int last) {
      if (first == last) {
        ways = builder_.either(ways, significand(least, most, first, {}));
        return;
      }
      const ByteSet lead = byte_range('1', '9');
      if (last > 0) {
        const NodeId whole = builder_.repeat(digit_, std::max(first, 1) - 1, last - 1, any_digits(0, {}));
        ways = builder_.either(ways, builder_.byte(lead, whole));
      }
      if (first <= 0) {
        const NodeId small = builder_.repeat(zero_, -std::min(last, 0), -first, builder_.byte(lead, any_digits(1, {})));
        ways = builder_.either(ways, builder_.literal("0.", small));
      }
    });
    return ways;
  }

  /// With so many digits before the point.
  NodeId scientific(const Decimal& low, const Decimal& high, int whole) {
    NodeId ways = kNever;
    by_order(low, high, [&](std::string_view least, Ceiling most, int first, int last) {
      ways = builder_.either(ways, significand(least, most, whole, {{first - whole, last - whole}}));
    });
    return ways;
  }

  /// With up to 20 digits before the point, and any size that a double has.
  NodeId unbounded_scientific() {
    const NodeId rest = any_digits(0, {{-kLargestOrder, kLargestOrder - 20}});
    return builder_.byte(byte_range('1', '9'), builder_.repeat(digit_, 0, 19, rest));
  }

 private:
  using Ceiling = std::optional<std::string_view>;       ///< The digits not to exceed. Zeros follow them.
  using Exponents = std::optional<std::pair<int, int>>;  ///< The least and the greatest, if one is written.

  /// Splits the range into runs of orders with the same bounds on their digits.
  template <class Take>
  static void by_order(const Decimal& low, const Decimal& high, const Take& take) {
    if (low.order > high.order || (low.order == high.order && low.digits > high.digits)) return;
    if (low.order == high.order) return take(low.digits, high.digits, low.order, low.order);
    const bool is_round = low.digits == "1";
    if (!is_round) take(low.digits, std::nullopt, low.order, low.order);
    if (const int first = low.order + (is_round ? 0 : 1); first < high.order)
      take("1", std::nullopt, first, high.order - 1);
    take("1", high.digits, high.order, high.order);
  }

  NodeId significand(std::string_view low, Ceiling high, int whole, Exponents exponents) {
    const NodeId rest = digits(low, high, -whole, exponents);
    if (whole >= 0) return whole == 0 ? builder_.literal("0", rest) : rest;
    return builder_.literal("0.", builder_.repeat(zero_, -whole, -whole, rest));
  }

  NodeId after_point(int place, NodeId more) { return place == 0 ? builder_.literal(".", more) : more; }

  NodeId digits(std::string_view low, Ceiling high, int place, Exponents exponents) {
    if (low.empty() && !high) return any_digits(place, exponents);
    if (high && high->empty()) return low.empty() ? zeros(place, exponents) : kNever;
    if (place > 0 && end(place, exponents) == kNever) return kNever;
    const auto rest_of = [](std::string_view text) { return text.substr(text.empty() ? 0 : 1); };
    const char least = low.empty() ? '0' : low[0];
    const char most = high ? (*high)[0] : '9' + 1;
    const auto then = [&](int first, int last, std::string_view floor, Ceiling ceiling) {
      if (first > last) return kNever;
      return builder_.byte(byte_range(first, last), digits(floor, ceiling, place + 1, exponents));
    };
    NodeId ways = then(least, least, rest_of(low), least == most ? Ceiling(rest_of(*high)) : std::nullopt);
    ways = builder_.either(ways, then(least + 1, most - 1, "", std::nullopt));
    if (high && least != most) ways = builder_.either(ways, then(most, most, "", rest_of(*high)));
    ways = after_point(place, ways);
    return low.empty() && place >= 0 ? builder_.either(ways, zeros(place, exponents)) : ways;
  }

  /// Any number of the digit, and then the end.
  NodeId run_of(NodeId digit, int place, Exponents exponents) {
    if (place < 0) return builder_.repeat(digit, -place, -place, run_of(digit, 0, exponents));
    const NodeId last = end(place, exponents);
    if (kind_ == Kind::kIntegersWithoutPoint) return last;
    return builder_.either(last, after_point(place, builder_.repeat(digit, 1, kMostDecimals, last)));
  }

  NodeId zeros(int place, Exponents exponents) { return run_of(zero_, place, exponents); }

  NodeId any_digits(int place, Exponents exponents) {
    if (kind_ == Kind::kAny) return run_of(digit_, place, exponents);
    if (place < 0) return builder_.repeat(digit_, -place, -place, any_digits(0, exponents));
    const NodeId last = zeros(place, exponents);
    if (last == kNever || place >= kDigitsOfDouble) return last;
    return builder_.either(last,
                           after_point(place, builder_.byte(byte_range('0', '9'), any_digits(place + 1, exponents))));
  }

  /// What follows the last digit that is not 0. An integer's exponent moves the point past that digit.
  NodeId end(int place, Exponents exponents) {
    if (!exponents) return kind_ == Kind::kAny || place == 0 ? kReturn : kNever;
    const int least = kind_ == Kind::kAny ? exponents->first : std::max(exponents->first, place);
    const int most = exponents->second;
    const auto [entry, is_new] = exponents_.try_emplace({least, most});
    if (is_new) {
      const NodeId positive = naturals(std::max(least, 0), most);
      const NodeId with_sign =
          builder_.either(builder_.literal("+", positive), builder_.literal("-", naturals(std::max(-most, 1), -least)));
      entry->second = builder_.byte(bytes_of("eE"), builder_.either(positive, with_sign));
    }
    return entry->second;
  }

  /// Of up to three digits, which may start with zeros.
  NodeId naturals(int low, int high) {
    NodeId ways = kNever;
    for (const int unit : {1, 10, 100})
      ways = builder_.either(ways, builder_.digits(low, std::min(high, 10 * unit - 1), 10, unit, kReturn));
    return ways;
  }

  Builder& builder_;
  Kind kind_;
  NodeId digit_;
  NodeId zero_;
  std::map<std::pair<int, int>, NodeId> exponents_;
};

NodeId add_positive(Builder& builder, LowerBound low, LowerBound negated_high, bool integers_only,
                    bool with_exponents) {
  const double smallest = integers_only ? 1 : kSmallestDouble;
  const double high = -negated_high.real;
  if (high < smallest || low.real > kLargestDouble) return kNever;
  if (low.real < smallest) low = {smallest};
  const Decimal least = decimal_of(low.real);
  const Decimal most = decimal_of(high);
  // The digits of the largest double are worth their nodes only in its usual spelling.
  const bool is_open = high == kLargestDouble && low.real < kLargestDouble;
  const Decimal round_most = is_open ? Decimal{"1", kLargestOrder + 1} : most;

  UnsignedNumberBuilder magnitudes(
      builder, integers_only ? UnsignedNumberBuilder::Kind::kIntegers : UnsignedNumberBuilder::Kind::kAny);
  NodeId ways = magnitudes.plain(least, round_most);
  for (int whole = 0; with_exponents && whole <= kMostDigitsBeforeExponent; ++whole) {
    ways = builder.either(ways, magnitudes.scientific(least, whole == 1 ? most : round_most, whole));
  }
  if (with_exponents && is_open && low.real == smallest) ways = builder.either(ways, magnitudes.unbounded_scientific());
  if (low.slack == 0 && negated_high.slack == 0) return ways;
  return builder.either(ways, UnsignedNumberBuilder(builder, UnsignedNumberBuilder::Kind::kIntegersWithoutPoint)
                                  .plain(decimal_of(low.real, -low.slack), decimal_of(high, negated_high.slack)));
}

}  // namespace

LowerBound LowerBound::of(const Json& value, int sign, bool exclusive) {
  const double real = std::clamp(sign * value.get<double>(), -kLargestDouble, kLargestDouble);
  if (std::abs(real) < 0x1p53 || std::abs(real) > 0x1p64) return {exclusive ? std::nextafter(real, HUGE_VAL) : real};
  const WideInteger magnitude = value.is_number_float()      ? static_cast<WideInteger>(value.get<double>())
                                : value.is_number_unsigned() ? WideInteger{value.get<uint64_t>()}
                                                             : WideInteger{value.get<int64_t>()};
  const WideInteger least = sign * magnitude + (exclusive ? 1 : 0);
  auto above = static_cast<double>(least);
  if (static_cast<WideInteger>(above) < least) above = std::nextafter(above, HUGE_VAL);
  return {above, static_cast<int>(static_cast<WideInteger>(above) - least)};
}

bool is_multiple(double value, double divisor) {
  if (std::trunc(divisor) == divisor && std::abs(value) < 0x1p53) return std::fmod(value, divisor) == 0;
  const double quotient = value / divisor;
  return !(std::abs(quotient - std::round(quotient)) > 4 * std::numeric_limits<double>::epsilon() * std::abs(quotient));
}

NodeId add_numbers(Builder& builder, const NumberRange& range, bool integers_only, bool with_exponents) {
  const bool has_zero = range.low.real <= 0 && range.negated_high.real <= 0;
  const NodeId zero =
      has_zero
          ? UnsignedNumberBuilder(builder, UnsignedNumberBuilder::Kind::kAny).zero(with_exponents && !integers_only)
          : kNever;
  const NodeId positive = add_positive(builder, range.low, range.negated_high, integers_only, with_exponents);
  const NodeId negative = add_positive(builder, range.negated_high, range.low, integers_only, with_exponents);
  return builder.either(builder.either(zero, positive), builder.literal("-", builder.either(zero, negative)));
}

}  // namespace plimsoll::grammar
