#pragma once

// Reads the parts of a stored block, for the decoders behind dequantize().

#include <cstdint>
#include <cstring>

#include "base/half.h"

namespace plimsoll::blocks {

using Bytes = const uint8_t*;

template <class T>
T load(Bytes bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

inline float load_half(Bytes bytes) { return half_to_float(load<uint16_t>(bytes)); }

/// Field `index` of an array of `kBits`-bit fields. Every type packs alike: `kRun` neighbouring fields take the lowest
/// bits of `kRun` bytes, the next `kRun` take the bits above, and so on until those bytes are full.
template <int kBits, int kRun>
int field(Bytes bytes, int index) {
  constexpr int kPerByte = 8 / kBits;
  const int run = index / kRun;
  return bytes[run / kPerByte * kRun + index % kRun] >> (run % kPerByte * kBits) & ((1 << kBits) - 1);
}

inline float times(float scale, int value) { return scale * static_cast<float>(value); }

}  // namespace plimsoll::blocks
