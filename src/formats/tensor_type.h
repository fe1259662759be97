#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace plimsoll {

/// How a tensor's values are stored. GGUF's types keep their GGUF numbers; those of safetensors alone start at 1000.
/// Every type listed can be sized; the kernels say which can be run.
enum class TensorType : uint32_t {
  F32 = 0,
  F16 = 1,
  Q4_0 = 2,
  Q4_1 = 3,
  Q5_0 = 6,
  Q5_1 = 7,
  Q8_0 = 8,
  Q4_K = 12,
  Q5_K = 13,
  Q6_K = 14,
  BF16 = 30,
};

struct TensorTypeInfo {
  TensorType type;
  std::string_view name;  ///< "Q4_K"
  uint32_t block_values;
  uint32_t block_bytes;
};

const TensorTypeInfo& type_info(TensorType type);

/// The bytes of `values` values, a whole number of blocks. Overflow-checked.
uint64_t stored_bytes(TensorType type, uint64_t values);

}  // namespace plimsoll
