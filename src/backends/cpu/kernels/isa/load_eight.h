#pragma once

#include <immintrin.h>

#include "backends/cpu/kernels/generic/simd.h"

namespace plimsoll::x86 {

/// Looks up eight entries of a table by plain loads. The gather instruction is several times slower than this on Zen,
/// and on Intel's cores with the microcode against Downfall.
template <class S>
PLIMSOLL_INLINE __m256i load_eight(const uint32_t* table, __m256i indices) {
  uint64_t pairs[4];
  generic::store<S>(pairs, indices);
  asm("" : "+m"(pairs));  // Reading them back is cheaper than the extractions that the compiler would make of it.
  const auto two = [&](int pair) __attribute__((always_inline)) {
    const __m256i even = _mm256_set1_epi32(static_cast<int>(table[static_cast<uint32_t>(pairs[pair])]));
    return _mm256_blend_epi32(even, _mm256_set1_epi32(static_cast<int>(table[pairs[pair] >> 32])), 0xaa);
  };
  return _mm256_blend_epi32(_mm256_blend_epi32(two(0), two(1), 0xcc), _mm256_blend_epi32(two(2), two(3), 0xcc), 0xf0);
}

}  // namespace plimsoll::x86
