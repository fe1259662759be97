#pragma once

// Computes the layers whose state has a fixed size. Both kernels take a whole chunk of tokens for one strip of the
// state, which so stays in L1. They go token by token: the recurrence's matrix form would round unlike decode.

#include "backends/cpu/kernels/generic/vector_ops.h"

namespace plimsoll::generic {

template <class S>
void convolve(const ConvolutionTask& task) {
  const size_t stride = task.all_channels;
  for (int token = 0; token < task.tokens; ++token) {
    float* values = task.values + token * task.values_stride;
    for_lanes<S>(task.channels, [&]<class Value>(int i, Value total) {
      if (task.bias != nullptr) total = load<S, Value>(task.bias + i);
      const Value newest = load<S, Value>(values + i);
      for (int tap = 0; tap < task.taps; ++tap) {
        const Value input = tap == task.taps - 1 ? newest : load<S, Value>(task.history + tap * stride + i);
        total += input * load<S, Value>(task.kernel + tap * stride + i);
        if (tap > 0) store<S>(task.history + (tap - 1) * stride + i, input);
      }
      store<S>(values + i, total);
    });
  }
}

/// Two vectors of a strip's columns, from `first`, for all the tokens.
template <class S, bool kCorrects>
void recur_columns(const RecurrenceTask& task, int first) {
  using F = typename S::F;
  const size_t bytes = sizeof(float) * min<S>(2 * S::kLanes, task.columns - first);
  float* const state = task.state + first;
  const int rows = task.key_width;

  // What the state holds under the next token's key. Each update gathers it for the token after.
  F recalled[2] = {};
  for (int k = 0; kCorrects && k < rows; ++k) {
    prefetch<S>(reinterpret_cast<const std::byte*>(state + k * kPanelRows), sizeof(recalled));
    PLIMSOLL_UNROLL
    for (int v = 0; v < 2; ++v) {
      recalled[v] = S::fma(load<S>(state + k * kPanelRows + v * S::kLanes), splat<S>(task.keys[k]), recalled[v]);
    }
  }

  for (int token = 0; token < task.tokens; ++token) {
    const float* query = task.queries + token * task.stride;
    const float* key = task.keys + token * task.stride;
    const float* next_key = token + 1 < task.tokens ? key + task.stride : key;
    const F decay = splat<S>(task.decays[token]);
    F values[2] = {};
    __builtin_memcpy(values, task.values + token * task.stride + first, bytes);
    F written[2];
    F out[2];
    PLIMSOLL_UNROLL
    for (int v = 0; v < 2; ++v) {
      written[v] = (values[v] - decay * recalled[v]) * task.strengths[token];
      out[v] = values[v] * task.skip;
      recalled[v] = F{};
    }
    for (int k = 0; k < rows; ++k) {
      const F key_value = splat<S>(key[k]);
      const F query_value = splat<S>(query[k]);
      const F next_value = splat<S>(next_key[k]);
      PLIMSOLL_UNROLL
      for (int v = 0; v < 2; ++v) {
        float* cell = state + k * kPanelRows + v * S::kLanes;
        const F updated = S::fma(written[v], key_value, load<S>(cell) * decay);
        store<S>(cell, updated);
        out[v] = S::fma(updated, query_value, out[v]);
        if constexpr (kCorrects) recalled[v] = S::fma(updated, next_value, recalled[v]);
      }
    }
    const F result[2] = {out[0], out[1]};
    __builtin_memcpy(task.out + token * task.out_stride + first, result, bytes);
  }
}

template <class S>
void recur(const RecurrenceTask& task) {
  for (int first = 0; first < task.columns; first += 2 * S::kLanes) {
    task.corrects ? recur_columns<S, true>(task, first) : recur_columns<S, false>(task, first);
  }
}

}  // namespace plimsoll::generic
