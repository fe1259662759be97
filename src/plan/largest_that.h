#pragma once

// Finds limits by bisection.

#include <algorithm>

namespace plimsoll {

/// The largest of 1 to `most` for which `holds` is true, given that it is for all smaller ones too; else 0.
template <class Holds>
int largest_that(int most, const Holds& holds) {
  if (most < 1 || !holds(1)) return 0;
  if (holds(most)) return most;
  int low = 1;
  for (int high = most; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    (holds(middle) ? low : high) = middle;
  }
  return low;
}

/// The same among `most` itself and the multiples of `step` below it.
template <class Holds>
int largest_multiple_that(int step, int most, const Holds& holds) {
  const auto value = [&](int steps) { return std::min(most, steps * step); };
  return value(largest_that((most + step - 1) / step, [&](int steps) { return holds(value(steps)); }));
}

}  // namespace plimsoll
