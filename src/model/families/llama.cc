// Llama 1 to 3, SmolLM2, Mistral, Mistral Small and Mixtral.

#include "model/families/decoder.h"
#include "model/families/families.h"

namespace plimsoll {
namespace {

constexpr Name kMixtralExperts{"num_local_experts", "expert_count"};

int read_window(const ModelConfig& settings) {
  constexpr Name kWindow{"sliding_window", "attention.sliding_window"};
  if (!settings.is_gguf() && settings.model_type() == "llama") return 0;
  // transformers' default; null means no window.
  const bool is_mistral = settings.model_type() == "mistral" || settings.model_type() == "ministral";
  if (is_mistral && !settings.mentions(kWindow)) return 4096;
  return settings.count(kWindow).value_or(0);
}

Experts mixtral_experts(const ModelConfig& settings, const Decoder& decoder, const TensorScope& layer) {
  const TensorScope tensors = layer.in({layer.has({"mlp.gate.weight"}) ? "mlp." : "block_sparse_moe."});
  const Routing routing = read_routing(settings, kMixtralExperts);
  const int hidden = settings.size({"intermediate_size", "feed_forward_length"});
  return {.router = tensors.linear({"gate", "ffn_gate_inp"}, routing.experts, decoder.width),
          .routing = routing,
          .routed = decoder.routed_experts(tensors, "experts.", routing.experts, hidden, {{"w1"}, {"w3"}, {"w2"}})};
}

}  // namespace

void describe_llama(SpecBuilder& builder) {
  const ModelConfig& settings = builder.settings;
  const bool is_mixtral =
      settings.is_gguf() ? settings.count(kMixtralExperts).value_or(0) > 0 : settings.model_type() == "mixtral";
  const bool has_own_defaults = is_mixtral && !settings.is_gguf();
  const Decoder decoder(
      builder, has_own_defaults ? DecoderOptions{.default_epsilon = 1e-5, .default_rope_base = 1e6} : DecoderOptions{});
  const int window = read_window(settings);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const bool sees_all = !is_mixtral && decoder.layer_kind(i) == "full_attention";  // Ministral 8B alternates.
    const AttentionOptions options{.window = sees_all ? 0 : window, .gguf_interleaves_pairs = true};
    if (is_mixtral) {
      const TensorScope layer = decoder.layer(i);
      const Attention attention = decoder.attention(layer, options);
      decoder.add_layer(layer, attention, mixtral_experts(settings, decoder, layer));
    } else {
      decoder.add_plain_layer(i, options);
    }
  }
}

}  // namespace plimsoll
