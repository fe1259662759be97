// Qwen2 and 2.5 add biases to Llama's Q, K and V. Qwen3 drops them, normalises each head of Q and K, and may have
// experts.

#include "model/families/decoder.h"
#include "model/families/families.h"
#include "model/families/qwen_network.h"

namespace plimsoll {
namespace {

int sliding_window(const ModelConfig& settings) {
  if (!settings.flag({"use_sliding_window"}).value_or(false)) return 0;
  return settings.count({"sliding_window"}).value_or(settings.mentions({"sliding_window"}) ? 0 : 4096);
}

int window_of_layer(const ModelConfig& settings, const Decoder& decoder, int index) {
  const std::optional<std::string> kind = decoder.layer_kind(index);
  const bool slides = kind ? *kind == "sliding_attention" : index >= settings.count({"max_window_layers"}).value_or(28);
  return slides ? sliding_window(settings) : 0;
}

void describe_qwen3_moe(SpecBuilder& builder) {
  const ModelConfig& settings = builder.settings;
  const Decoder decoder(builder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope scope = decoder.layer(i);
    const Attention mixer = decoder.attention(scope, {.window = sliding_window(settings), .has_head_norms = true});
    decoder.add_layer(scope, mixer,
                      qwen_network(settings, decoder, i, {.has_experts = true, .normalizes_by_default = false}));
  }
}

}  // namespace

void describe_qwen2(SpecBuilder& builder) {
  const Decoder decoder(builder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    decoder.add_plain_layer(i, {.window = window_of_layer(builder.settings, decoder, i), .needs_qkv_bias = true});
  }
}

void describe_qwen3(SpecBuilder& builder) {
  if (builder.spec.family == "qwen3-moe") return describe_qwen3_moe(builder);
  const Decoder decoder(builder, {.default_head_width = 128});
  for (int i = 0; i < decoder.layer_count; ++i) {
    decoder.add_plain_layer(i, {.window = window_of_layer(builder.settings, decoder, i), .has_head_norms = true});
  }
}

}  // namespace plimsoll
