#pragma once

#include "backends/cpu/kernels/generic/simd.h"

namespace plimsoll::x86 {

/// Vnni gives the dot product of bytes to both sets that have it. `S` has the instruction in its own encoding.
template <class S>
struct Vnni {
  // VNNI wants unsigned weights: flipping the top bit adds 128.
  static constexpr int kSignedOffsetBits = 7;
  template <class Bytes>
  PLIMSOLL_INLINE static Bytes from_signed(Bytes bytes) {
    return bytes ^ 0x80808080U;
  }

  template <int kBits, int kSteps>
  struct Dot {
    typename S::U sum;
    PLIMSOLL_INLINE void add(typename S::U weights, typename S::U inputs, int /*step*/) {
      sum = S::add_products(sum, weights, inputs);
    }
  };
};

}  // namespace plimsoll::x86
