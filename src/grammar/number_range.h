#pragma once

// Decimal numbers between two bounds.

#include <cstdint>

#include "grammar/grammar.h"

namespace plimsoll::grammar {

/// A number in units of 1e-15, which holds any 64-bit integer exactly.
__extension__ using Fixed = __int128;
constexpr Fixed kFixedOne = 1'000'000'000'000'000;
constexpr Fixed kLargestFixed = kFixedOne * 10'000 * kFixedOne - 1;  ///< 19 digits before the point.

/// The nearest Fixed on one side of the shortest decimal that reads back as `value`. Saturates past kLargestFixed.
Fixed fixed_at_least(double value);
inline Fixed fixed_at_most(double value) { return -fixed_at_least(-value); }

/// The least multiple of `step` that is not below `value`.
Fixed next_multiple(Fixed value, Fixed step);

/// Numbers from `low` to `high`, without an exponent.
NodeId add_number_range(Builder& builder, Fixed low, Fixed high, bool integers_only, NodeId next);

}  // namespace plimsoll::grammar
