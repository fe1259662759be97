#include "model/families/gemma_layers.h"

#include <cmath>

#include "model/rope.h"

namespace plimsoll {

Decoder gemma_decoder(SpecBuilder& builder, bool norms_add_one) {
  const ModelConfig& settings = builder.settings;
  Decoder decoder(
      builder,
      {.default_head_width = 256, .tied_by_default = true, .norms_add_one = norms_add_one, .default_rope_base = 1e6});
  decoder.activation = read_activation(settings, {"hidden_activation"}, Activation::kGeluTanh);
  builder.spec.embedding_scale = std::sqrt(static_cast<float>(decoder.width));
  constexpr Name kCap{"final_logit_softcapping", "final_logit_softcapping"};
  if (settings.number(kCap).value_or(0) != 0) builder.spec.logit_cap = static_cast<float>(settings.positive(kCap));
  return decoder;
}

std::vector<bool> windowed_layers(const ModelConfig& settings, const Decoder& decoder) {
  // Either a flag for each layer, or the distance between the layers that see everything.
  constexpr Name kPattern{"sliding_window_pattern", "attention.sliding_window_pattern"};
  const std::vector<int> listed = decoder.counts_by_layer(kPattern);
  std::vector<bool> windowed(decoder.layer_count);
  if (settings.is_gguf() && settings.count(kGemmaWindow).value_or(0) == 0) return windowed;
  for (int i = 0; i < decoder.layer_count; ++i) {
    if (const std::optional<std::string> kind = decoder.layer_kind(i)) {
      windowed[i] = *kind == "sliding_attention";
      if (!windowed[i] && *kind != "full_attention") {
        refuse_layer_kind(settings, *kind);
      }
    } else {
      windowed[i] = listed.empty() ? (i + 1) % settings.size(kPattern, 6) != 0 : listed[i] != 0;
    }
  }
  return windowed;
}

Rope gemma_rope(const ModelConfig& settings, const Decoder& decoder, int head_width, bool is_windowed) {
  if (!is_windowed) return decoder.rope(head_width);
  const double base = settings.positive({"rope_local_base_freq", "rope.freq_base_swa"}, 10000);
  const std::optional<ModelConfig> kinds = settings.section("rope_parameters");
  if (const std::optional<ModelConfig> own = kinds ? kinds->section("sliding_attention") : std::nullopt) {
    return read_rope(*own, head_width, "sliding_attention", base);
  }
  constexpr Name kTurning{"head_dim", "rope.dimension_count_swa"};
  const int turning = settings.is_gguf() ? settings.size(kTurning, head_width) : head_width;
  if (turning % 2 != 0 || turning > head_width) settings.reject(kTurning, "is odd, or wider than a head");
  Rope rope;
  for (int i = 0; i < turning; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(turning);
    rope.frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
  return rope;
}

Layer gemma_layer(const Decoder& decoder, const TensorScope& scope, const Attention& attention,
                  const decltype(Block::operation)& network, Name network_norm) {
  const auto norm = [&](Name name) { return decoder.norm(scope, name); };
  return {
      {{norm({"input_layernorm", "attn_norm"}), attention, norm({"post_attention_layernorm", "post_attention_norm"})},
       {norm(network_norm), network, norm({"post_feedforward_layernorm", "post_ffw_norm"})}}};
}

}  // namespace plimsoll
