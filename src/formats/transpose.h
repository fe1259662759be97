#pragma once

// Transposes in 16-byte vectors, which every CPU has. `S` only keeps an instantiation local to its caller's file.

#include <cstddef>
#include <cstdint>

namespace plimsoll {

#if defined(__clang__)
#define PLIMSOLL_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PLIMSOLL_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a){__VA_ARGS__})
#endif

using EightHalves = uint16_t __attribute__((vector_size(16)));
using FourWords = uint32_t __attribute__((vector_size(16)));

/// A square of 8 by 8 two-byte elements, or of 4 by 4 four-byte ones. Strides are in bytes.
template <class S, class Row>
[[gnu::always_inline]] inline void transpose_square(const std::byte* in, size_t in_stride, std::byte* out,
                                                    size_t out_stride) {
  constexpr int kSide = sizeof(Row) / sizeof(Row{}[0]);
  Row rows[kSide];
#pragma GCC unroll 8
  for (int i = 0; i < kSide; ++i) __builtin_memcpy(&rows[i], in + i * in_stride, sizeof(Row));
#pragma GCC unroll 3
  for (int round = 1; round < kSide; round *= 2) {
    Row zipped[kSide];
#pragma GCC unroll 4
    for (int i = 0; i < kSide / 2; ++i) {
      Row a = rows[i];
      Row b = rows[i + kSide / 2];
      if constexpr (kSide == 8) {
        zipped[2 * i] = PLIMSOLL_SHUFFLE(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        zipped[2 * i + 1] = PLIMSOLL_SHUFFLE(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
      } else {
        zipped[2 * i] = PLIMSOLL_SHUFFLE(a, b, 0, 4, 1, 5);
        zipped[2 * i + 1] = PLIMSOLL_SHUFFLE(a, b, 2, 6, 3, 7);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kSide; ++i) rows[i] = zipped[i];
  }
#pragma GCC unroll 8
  for (int i = 0; i < kSide; ++i) __builtin_memcpy(out + i * out_stride, &rows[i], sizeof(Row));
}

/// `rows` by `columns` elements, to `columns` by `rows`.
template <class S, class Row>
[[gnu::always_inline]] inline void transpose(const std::byte* in, size_t in_stride, int rows, int columns,
                                             std::byte* out, size_t out_stride) {
  constexpr size_t kBytes = sizeof(Row{}[0]);
  constexpr int kSide = sizeof(Row) / kBytes;
  if (columns < kSide || rows % kSide != 0) {
    for (int column = 0; column < columns; ++column) {
#pragma GCC unroll 8
      for (int row = 0; row < rows; ++row) {
        __builtin_memcpy(out + column * out_stride + row * kBytes, in + row * in_stride + column * kBytes, kBytes);
      }
    }
    return;
  }
  for (int next = 0; next < columns; next += kSide) {
    const int column = next + kSide <= columns ? next : columns - kSide;  // The last square may overlap the one before.
    for (int row = 0; row < rows; row += kSide) {
      transpose_square<S, Row>(in + row * in_stride + column * kBytes, in_stride,
                               out + column * out_stride + row * kBytes, out_stride);
    }
  }
}

}  // namespace plimsoll
