#pragma once

#include <string_view>
#include <vector>

#include "formats/tensor_type.h"
#include "kernels/kernel_types.h"

namespace plimsoll {

/// The sets that this CPU can run, slowest first.
std::vector<const KernelSet*> available_kernels();

/// The fastest set, or the one that PLIMSOLL_ISA names. Throws kUsage if this CPU cannot run that one.
const KernelSet& select_kernels();

/// Whether matrices of this type can be multiplied.
bool has_kernel(TensorType type);
/// Whether their kernel takes ActivationBlock rather than float.
bool takes_quantized_input(TensorType type);

size_t panel_scratch_bytes(TensorType type, int columns);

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

const CacheKernels& cache_kernels(const KernelSet& kernels, TensorType type);
size_t attention_scratch_bytes(const CacheShape& cache);
/// Value pages are read in whole vectors, so this much after the last one must be readable.
constexpr size_t kCacheOverreadBytes = kPanelRows * sizeof(float);

}  // namespace plimsoll
