// SmolLM3: Llama, with no positions in every fourth layer.

#include "model/families/decoder.h"
#include "model/families/registry.h"

namespace plimsoll {
namespace {

void describe_smollm3(SpecBuilder& builder) {
  const ModelConfig& config = builder.config;
  const Decoder decoder(builder, {.tied_by_default = true, .default_rope_base = config.is_gguf() ? 1e4 : 2e6});
  constexpr Name kRotating{"no_rope_layers", "attention.rope_pattern"};  // Despite its name, 1 is a layer with RoPE.
  const std::vector<int> rotating = decoder.counts_by_layer(kRotating);
  const int interval = config.size({"no_rope_layer_interval"}, 4);
  const bool has_windows = config.flag({"use_sliding_window"}).value_or(false);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const bool rotates = rotating.empty() ? (i + 1) % interval != 0 : rotating[i] != 0;
    const bool slides = decoder.slides(i).value_or(has_windows && !rotates);
    const int window = slides ? config.count({"sliding_window"}).value_or(0) : 0;
    decoder.add_plain_layer(i, {.window = window, .gguf_interleaves_pairs = true, .rotates = rotates});
  }
}

}  // namespace

std::vector<Family> smollm3_families() {
  return {{.name = "smollm3",
           .model_types = {"smollm3"},
           .gguf_architectures = {"smollm3"},
           .describe = describe_smollm3,
           .defaults = R"("num_key_value_heads": 4)",
           .vllm = {"hermes", "qwen3"}}};
}

}  // namespace plimsoll
