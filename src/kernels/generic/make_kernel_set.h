#pragma once

#include "kernels/generic/attention.h"
#include "kernels/generic/panel_kernels.h"
#include "kernels/generic/recurrence.h"
#include "kernels/generic/vector_ops.h"

namespace plimsoll::generic {

template <class S>
constexpr KernelSet make_kernel_set(const char* name) {
  return {.name = name,
          .panel_kernel = panel_kernel<S>,
          .cache_f32 = {store_in_cache<S, F32Element<S>>, Attention<S, F32Element<S>>::run},
          .cache_f16 = {store_in_cache<S, F16Element<S>>, Attention<S, F16Element<S>>::run},
          .quantize = quantize<S>,
          .rms_norm = normalize<S, false>,
          .layer_norm = normalize<S, true>,
          .rotate = rotate<S>,
          .activate = activate<S>,
          .add_rows = add_rows<S>,
          .multiply = multiply<S>,
          .convolve = convolve<S>,
          .recur = recur<S>,
          .read_bytes = read_bytes<S>};
}

}  // namespace plimsoll::generic
