#pragma once

#include <cstdint>

namespace plimsoll {

/// The tags of a GGUF file's metadata values, in the format's order.
enum class GgufValueType : uint32_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};

}  // namespace plimsoll
