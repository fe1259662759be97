#pragma once

#include "base/arithmetic.h"

namespace plimsoll {

/// Checked is a count whose sums and products throw instead of overflowing, so that formulas stay readable.
struct Checked {
  Checked(uint64_t count = 0) : value(count) {}

  friend Checked operator+(Checked a, Checked b) { return checked_add(a.value, b.value); }
  friend Checked operator*(Checked a, Checked b) { return checked_mul(a.value, b.value); }

  /// As a width, which is an int with room to spare.
  int narrow() const {
    if (value > uint64_t{1} << 27) fail_size_overflow();
    return static_cast<int>(value);
  }

  uint64_t value;
};

}  // namespace plimsoll
