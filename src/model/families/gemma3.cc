// Gemma 3: five layers in six see only a window, and every block has a norm on both sides.

#include <cmath>

#include "model/families/families.h"
#include "model/families/gemma_layers.h"

namespace plimsoll {
namespace {

constexpr std::string_view kGemma3Defaults = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 131072, "sliding_window": 4096})";

/// Scores are divided by the root of this.
double score_divisor(const ModelConfig& settings, const Decoder& decoder) {
  if (!settings.is_gguf()) return settings.positive({"query_pre_attn_scalar"}, 256);
  // GGUF does not record it. Only the 27B model's is not the width of a head, and llama.cpp too goes by its depth.
  constexpr int kLayersOf27B = 62;
  return decoder.layer_count == kLayersOf27B ? static_cast<double>(decoder.width) / decoder.heads : decoder.head_width;
}

}  // namespace

void describe_gemma3(SpecBuilder& builder) {
  builder.settings.fall_back_on(kGemma3Defaults);
  const ModelConfig& settings = builder.settings;
  if (settings.flag({"use_bidirectional_attention"}).value_or(false)) {
    settings.refuse("unsupported_architecture", "attention that looks ahead");
  }
  if (settings.number({"attn_logit_softcapping", "attn_logit_softcapping"}).value_or(0) != 0) {
    settings.refuse("unsupported_architecture", "a cap on attention scores");
  }
  const Decoder decoder = gemma_decoder(builder, /*norms_add_one=*/true);
  const std::vector<bool> windowed = windowed_layers(settings, decoder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope scope = decoder.layer(i);
    Attention attention =
        decoder.attention(scope, {.window = windowed[i] ? settings.size(kGemmaWindow) : 0,
                                  .has_head_norms = true,
                                  .rope = gemma_rope(settings, decoder, decoder.head_width, windowed[i])});
    attention.scale = static_cast<float>(1 / std::sqrt(score_divisor(settings, decoder)));
    builder.spec.layers.push_back(gemma_layer(decoder, scope, attention, decoder.feed_forward(scope)));
  }
}

}  // namespace plimsoll
