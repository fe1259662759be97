#pragma once

// Maps each type of weights to the kernel that multiplies a panel of it.

#include "backends/cpu/kernels/generic/block_formats.h"
#include "backends/cpu/kernels/generic/codebook_formats.h"
#include "backends/cpu/kernels/generic/float_matmul.h"
#include "backends/cpu/kernels/generic/level_formats.h"
#include "backends/cpu/kernels/generic/quantized_matmul.h"
#include "backends/cpu/kernels/generic/ternary_formats.h"
#include "formats/tensor_type.h"

namespace plimsoll::generic {

template <class S>
PanelKernel panel_kernel(TensorType type) {
  switch (type) {
    case TensorType::F32: return float_panel<S, F32Element<S>>;
    case TensorType::F16: return float_panel<S, F16Element<S>>;
    case TensorType::BF16: return float_panel<S, Bf16Element<S>>;
    case TensorType::Q8_0: return quantized_panel<S, ByteBlock<S>>;
    case TensorType::Q4_0: return quantized_panel<S, SmallBlock<S, 4, false>>;
    case TensorType::Q4_1: return quantized_panel<S, SmallBlock<S, 4, true>>;
    case TensorType::Q5_0: return quantized_panel<S, SmallBlock<S, 5, false>>;
    case TensorType::Q5_1: return quantized_panel<S, SmallBlock<S, 5, true>>;
    case TensorType::Q4_K: return quantized_panel<S, MinimumSuperBlock<S, 4>>;
    case TensorType::Q5_K: return quantized_panel<S, MinimumSuperBlock<S, 5>>;
    case TensorType::Q6_K: return quantized_panel<S, SixBitSuperBlock<S>>;
    case TensorType::Q2_K: return quantized_panel<S, TwoBitSuperBlock<S>>;
    case TensorType::Q3_K: return quantized_panel<S, ThreeBitSuperBlock<S>>;
    case TensorType::IQ4_NL: return quantized_panel<S, Iq4NlBlock<S>>;
    case TensorType::IQ4_XS: return quantized_panel<S, Iq4XsBlock<S>>;
    case TensorType::MXFP4: return quantized_panel<S, Mxfp4Block<S>>;
    case TensorType::NVFP4: return quantized_panel<S, Nvfp4Block<S>>;
    case TensorType::IQ1_S: return quantized_panel<S, CodebookBlock<S, Iq1SLayout<S>>>;
    case TensorType::IQ1_M: return quantized_panel<S, CodebookBlock<S, Iq1MLayout<S>>>;
    case TensorType::IQ2_XXS: return quantized_panel<S, CodebookBlock<S, Iq2XxsLayout<S>>>;
    case TensorType::IQ2_XS: return quantized_panel<S, CodebookBlock<S, Iq2XsLayout<S>>>;
    case TensorType::IQ2_S: return quantized_panel<S, CodebookBlock<S, Iq2SLayout<S>>>;
    case TensorType::IQ3_XXS: return quantized_panel<S, CodebookBlock<S, Iq3XxsLayout<S>>>;
    case TensorType::IQ3_S: return quantized_panel<S, CodebookBlock<S, Iq3SLayout<S>>>;
    case TensorType::TQ1_0: return quantized_panel<S, Tq1Block<S>>;
    case TensorType::TQ2_0: return quantized_panel<S, TwoBitBlock<S, 8>>;
    case TensorType::Q1_0: return quantized_panel<S, OneBitBlock<S>>;
    case TensorType::Q2_0: return quantized_panel<S, TwoBitBlock<S, 2>>;
    default: return nullptr;
  }
}

}  // namespace plimsoll::generic
