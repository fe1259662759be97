#pragma once

// An attention cache is kept in pages of a fixed number of tokens, whose size is the same on every back end.

#include <cstddef>

#include "formats/tensor_type.h"

namespace plimsoll {

/// The tokens in one page of an attention cache.
constexpr int kPageTokens = 32;

/// One key/value head of an attention cache.
struct CacheShape {
  TensorType type = TensorType::F16;  ///< Or F32, Q8_0 or Q4_0.
  int key_width = 0;
  int value_width = 0;
  bool values_in_keys = false;

  /// For one token. A quantized cache pads each width to whole blocks.
  size_t key_bytes() const;
  size_t value_bytes() const;
};

}  // namespace plimsoll
