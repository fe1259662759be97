#include "history/run_record.h"

#include <algorithm>

namespace plimsoll {

TunerFeatures RunRecord::features(bool of_prefill) const {
  const PhaseRecord& phase = of_prefill ? prefill : decode;
  TunerFeatures features{.hidden_dim = shape.width,
                         .num_layers = shape.layers,
                         .num_heads = shape.heads,
                         .num_kv_heads = shape.kv_heads,
                         .head_dim = shape.head_width,
                         .vocab_size = shape.vocabulary,
                         .batch_size = of_prefill ? std::min(phase.tokens, chunk) : phase.sequences,
                         .seq_len = phase.depth + (phase.tokens + 1) / 2,
                         // llama.cpp captures a graph only for passes of one token.
                         .cuda_graphs = kernels == "cuda" && !of_prefill && phase.sequences == 1,
                         .kv_caches = parallel,
                         .is_prefill = of_prefill,
                         .hardware = hardware,
                         .measured_tps = phase.measured_tps};
  if (!precision.empty()) features.quant_type = quant_type_named(precision);
  if (!kernels.empty()) features.kernel_type = kernel_type_named(kernels);
  TunerFeaturesBuilder builder(features);
  if (shape.active_parameters) builder.active_params_b(static_cast<double>(*shape.active_parameters) / 1e9);
  if (shape.parameters) {
    const auto parameters = static_cast<double>(*shape.parameters);
    builder.model_params_b(parameters / 1e9);
    if (shape.weight_bytes) builder.bits_per_weight(8 * static_cast<double>(*shape.weight_bytes) / parameters);
  }
  return builder.build();
}

}  // namespace plimsoll
