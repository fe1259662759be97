#pragma once

// These loops do nothing but read or multiply, to measure what no kernel can pass.

#include "backends/cpu/kernels/generic/simd.h"

namespace plimsoll::generic {

template <class S>
uint32_t read_bytes(const std::byte* bytes, size_t count) {
  using U = typename S::U;
  constexpr int kStep = 4 * kCacheLine;
  U total{};
  for (size_t offset = 0; offset + kStep <= count; offset += kStep) {
    prefetch<S>(kSchedules[0].fetch, bytes + offset, kStep, kSchedules[0].prefetch_bytes);
    PLIMSOLL_UNROLL
    for (size_t i = 0; i < kStep; i += sizeof(U)) total ^= load<S, U>(bytes + offset + i);
  }
  uint32_t result = 0;
  for (int lane = 0; lane < S::kLanes; ++lane) result ^= total[lane];
  return result;
}

/// Independent chains, enough to fill two pipes at any latency, with registers left for their operands.
template <class S>
constexpr int kChains = S::kLanes == 8 ? 12 : 20;

template <class S>
double spin_multiplies(bool quantized, float* sink) {
  using U = typename S::U;
  constexpr int kRounds = 4096;
  typename S::F total = splat<S>(*sink);
  if (!quantized) {
    typename S::F sums[kChains<S>];
    PLIMSOLL_UNROLL
    for (int i = 0; i < kChains<S>; ++i) sums[i] = total + static_cast<float>(i);
    const typename S::F half = splat<S>(0.5F);
    for (int round = 0; round < kRounds; ++round) {
      PLIMSOLL_UNROLL
      for (typename S::F& sum : sums) sum = S::fma(sum, half, half);
    }
    PLIMSOLL_UNROLL
    for (const typename S::F& sum : sums) total += sum;
    *sink = total[0];
    return 2.0 * kRounds * kChains<S> * S::kLanes;
  }
  // The fastest form of the dot product: small weights, and eight steps to a sum. Each chain's weights are its last
  // sum, so that no product can be shared or moved out of the loop.
  constexpr int kSteps = 8;
  constexpr int kDots = kChains<S> / (S::kSignedOffsetBits < 0 ? 2 : 1);
  U inputs = reinterpret_cast<U>(total);
  const auto* volatile source = sink;
  typename S::template Dot<4, kSteps> dots[kDots];
  PLIMSOLL_UNROLL
  for (int i = 0; i < kDots; ++i) dots[i].sum = inputs + i;
  for (int round = 0; round < kRounds; round += kSteps) {
    PLIMSOLL_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      inputs = U{} + load<S, uint32_t>(source);
      PLIMSOLL_UNROLL
      for (auto& dot : dots) dot.add(dot.sum, inputs, step);
    }
  }
  PLIMSOLL_UNROLL
  for (const auto& dot : dots) inputs ^= dot.sum;
  *sink = static_cast<float>(inputs[0] & 1);
  return 2.0 * kRounds * kDots * S::kLanes * 4;
}

}  // namespace plimsoll::generic
