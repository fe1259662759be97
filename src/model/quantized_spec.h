#pragma once

// quantized_spec gives a model of floats as it is held after quantizing at load.

#include <array>
#include <string_view>

#include "model/model_spec.h"

namespace plimsoll {

struct LoadPrecision {
  std::string_view name;  ///< For --weights.
  TensorType type;
  TensorType fallback;  ///< For rows that are whole blocks of 32 but not of `type`. It is no less precise.
};

/// The most precise first.
constexpr std::array<LoadPrecision, 5> kLoadPrecisions = {{
    {"q8_0", TensorType::Q8_0, TensorType::Q8_0},
    {"q6_k", TensorType::Q6_K, TensorType::Q8_0},
    {"q5_k", TensorType::Q5_K, TensorType::Q5_1},
    {"q4_k", TensorType::Q4_K, TensorType::Q5_0},
    {"q4_0", TensorType::Q4_0, TensorType::Q4_0},
}};

/// Null for another name.
const LoadPrecision* find_load_precision(std::string_view name);

/// Whether most of its layers' weights are held as floats. Blocks are never quantized again.
bool can_quantize(const ModelSpec& spec);

/// The same model with its matrices of floats in that precision, and findings on those that cannot have it. Routers,
/// position tables and the gates of recurrences are small and sensitive, and stay as they are.
ModelSpec quantized_spec(const ModelSpec& spec, const LoadPrecision& precision);
/// Whether any of its weights is.
bool is_quantized_at_load(const ModelSpec& spec);

}  // namespace plimsoll
