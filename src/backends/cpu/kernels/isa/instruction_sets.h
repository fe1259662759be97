#pragma once

// Each file of this folder exports one of these tables, and nothing else.

#include "backends/cpu/kernels/kernel_types.h"

namespace plimsoll {

extern const KernelSet kScalarKernels;
extern const KernelSet kAvx2Kernels;
extern const KernelSet kAvx512Kernels;
extern const KernelSet kNeonKernels;

/// Only what differs from AVX2's set.
extern const KernelSet kAvxVnniProducts;
/// For BF16 panels whose columns are a multiple of this.
constexpr int kBf16Columns = 32;
struct Bf16Kernels {
  PanelKernel product;
  double (*spin_multiplies)(float* sink);
};
extern const Bf16Kernels kAvx512Bf16Kernels;

}  // namespace plimsoll
