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
size_t attention_scratch_bytes(int key_width, int value_width, bool values_in_keys = false);
/// Value pages are read in whole vectors, so this much after the last one must be readable.
constexpr size_t kCacheOverreadBytes = kPanelRows * sizeof(float);

}  // namespace plimsoll
