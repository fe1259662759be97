#pragma once

#include "formats/tensor_type.h"
#include "kernels/generic/float_matmul.h"
#include "kernels/generic/quantized_matmul.h"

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
    default: return nullptr;
  }
}

}  // namespace plimsoll::generic
