#pragma once

#include <cmath>

#include "model/tensor_scope.h"

namespace plimsoll {

/// Binds the bias and the rates of a recurrence's decay, which gated delta and Mamba-2 layers name alike.
inline void bind_decay(const ModelConfig& settings, const TensorScope& tensors, Recurrence& recurrence) {
  recurrence.step_bias = tensors.vector({"dt_bias", "ssm_dt.bias"}, recurrence.value_heads);
  ValueMap rate;  // GGUF holds the rates themselves.
  if (!settings.is_gguf()) rate = [](float logarithm) { return -std::exp(logarithm); };
  recurrence.rates = tensors.vector({"A_log", "ssm_a"}, recurrence.value_heads, {.value_map = rate});
}

/// config.json states the width of a value head, and GGUF that of all of them together.
inline int read_value_width(const ModelConfig& settings, std::string_view key, int value_heads) {
  if (!settings.is_gguf()) return settings.size({key});
  constexpr Name kInner{"", "ssm.inner_size"};
  if (settings.size(kInner) % value_heads != 0) settings.reject(kInner, "is not a whole number of heads");
  return settings.size(kInner) / value_heads;
}

}  // namespace plimsoll
