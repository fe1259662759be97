#pragma once

// Adds JSON's numbers between two bounds to a grammar.

#include <cstdint>
#include <limits>
#include <tuple>

#include "base/json.h"
#include "grammar/grammar.h"

namespace plimsoll::grammar {

/// The least number that is allowed. Readers round what has a point or an exponent to a double, but not integers.
struct LowerBound {
  double real = std::numeric_limits<double>::lowest();
  int slack = 0;  ///< So many integers below `real` are allowed too, where no double holds the bound.

  /// From `value` on, or beyond it. With a `sign` of -1, the same for the negated value.
  static LowerBound of(const Json& value, int sign, bool exclusive);
  std::tuple<double, int> rank() const { return {real, -slack}; }
};

struct NumberRange {
  LowerBound low;
  LowerBound negated_high;

  static NumberRange only(const Json& value) {
    return {LowerBound::of(value, 1, false), LowerBound::of(value, -1, false)};
  }
  bool holds(const Json& value) const {
    return only(value).low.rank() >= low.rank() && only(value).negated_high.rank() >= negated_high.rank();
  }
};

/// Allows for the rounding of doubles, by which 0.07 is no multiple of 0.01.
bool is_multiple(double value, double divisor);

/// A part to call. Integers include 1.0 and 1e3.
NodeId add_numbers(Builder& builder, const NumberRange& range, bool integers_only, bool with_exponents = true);

}  // namespace plimsoll::grammar
