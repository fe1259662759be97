#pragma once

// Does arithmetic on sizes, and refuses an overflow.

#include <cstdint>

#include "base/fail.h"

namespace plimsoll {

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = 1024 * kKiB;
constexpr uint64_t kGiB = 1024 * kMiB;

[[noreturn]] inline void fail_size_overflow() {
  fail(ErrorKind::kBadModel, "size_overflow", "a size in the model overflows 64 bits; download the model again");
}

/// For sizes that come from a model's header.
inline uint64_t checked_add(uint64_t a, uint64_t b) {
  uint64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail_size_overflow();
  return sum;
}

inline uint64_t checked_mul(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail_size_overflow();
  return product;
}

constexpr uint64_t excess_of(uint64_t size, uint64_t limit) { return size > limit ? size - limit : 0; }
constexpr uint64_t ceil_div(uint64_t value, uint64_t divisor) { return value / divisor + (value % divisor ? 1 : 0); }
inline uint64_t round_up(uint64_t value, uint64_t step) { return checked_mul(ceil_div(value, step), step); }

}  // namespace plimsoll
