#pragma once

// Applies Python's arithmetic and comparisons to values.

#include <cstdint>

#include "jinja/value.h"

namespace plimsoll::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

Value apply(Operator op, const Value& left, const Value& right);

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
bool has_item(const Value& container, const Value& item);

/// The positions of `keys` in sorted order. Stable in both directions, like Python's sort.
Vector<size_t> sorted_order(const Values& keys, bool reverse);

// These reject an overflow.
int64_t add(int64_t left, int64_t right);
int64_t subtract(int64_t left, int64_t right);
int64_t multiply(int64_t left, int64_t right);

}  // namespace plimsoll::jinja
