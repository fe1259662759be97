#pragma once

#include "kernels/kernel_types.h"

namespace plimsoll {

extern const KernelSet kScalarKernels;
extern const KernelSet kAvx2Kernels;
extern const KernelSet kAvx512Kernels;

}  // namespace plimsoll
