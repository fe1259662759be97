// SmolLM3: Llama, with no positions in every fourth layer.

#include "model/families/decoder.h"
#include "model/families/families.h"

namespace plimsoll {

void describe_smollm3(SpecBuilder& builder) {
  const ModelConfig& settings = builder.settings;
  const Decoder decoder(builder, {.tied_by_default = true, .default_rope_base = settings.is_gguf() ? 1e4 : 2e6});
  constexpr Name kRotating{"no_rope_layers", "attention.rope_pattern"};  // Despite its name, 1 is a layer with RoPE.
  const std::vector<int> rotating = decoder.counts_by_layer(kRotating);
  const int interval = settings.size({"no_rope_layer_interval"}, 4);
  const bool has_windows = settings.flag({"use_sliding_window"}).value_or(false);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const bool rotates = rotating.empty() ? (i + 1) % interval != 0 : rotating[i] != 0;
    const std::optional<std::string> kind = decoder.layer_kind(i);
    const bool slides = kind ? *kind == "sliding_attention" : has_windows && !rotates;
    const int window = slides ? settings.count({"sliding_window"}).value_or(0) : 0;
    decoder.add_plain_layer(i, {.window = window, .gguf_interleaves_pairs = true, .rotates = rotates});
  }
}

}  // namespace plimsoll
