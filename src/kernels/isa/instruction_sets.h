#pragma once

#include "kernels/kernel_types.h"

namespace plimsoll {

extern const KernelSet kScalarKernels;
extern const KernelSet kAvx2Kernels;
extern const KernelSet kAvx512Kernels;
extern const KernelSet kNeonKernels;

/// Only what differs from AVX2's set.
extern const KernelSet kAvxVnniProducts;
/// For BF16 panels whose columns are a multiple of this.
constexpr int kBf16Columns = 32;
extern const PanelKernel kAvx512Bf16Product;

}  // namespace plimsoll
