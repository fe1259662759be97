#pragma once

// Quantizes floats into GGUF's block types.

#include <cstddef>
#include <span>

#include "formats/tensor_type.h"

namespace plimsoll {

/// Blocks have F16 scales, so they hold no more than F16 does.
constexpr float kLargestQuantizedValue = 65504;

/// Writes `values`, a whole number of blocks, as Q8_0, Q6_K, Q5_K, Q5_1, Q5_0, Q4_K or Q4_0, with the scales that give
/// the least squared error of those it tries, with more weight on large values. `importance` is empty, or weighs each
/// value's error by a factor from 2^-30 to 2^30. The bytes are the same on every machine. Returns false, with `out`
/// unfinished, if a value is NaN or beyond kLargestQuantizedValue.
[[nodiscard]] bool quantize(TensorType type, std::span<const float> values, std::span<const float> importance,
                            std::byte* out);

}  // namespace plimsoll
