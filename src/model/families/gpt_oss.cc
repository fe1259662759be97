// gpt-oss: attention with sinks, a window in every other layer, and experts with biases and a clamped gate.

#include "model/families/decoder.h"
#include "model/families/families.h"
#include "model/rope.h"

namespace plimsoll {
namespace {

constexpr double kRopeBase = 150000;

bool slides(const ModelConfig& settings, const Decoder& decoder, int index) {
  if (const std::optional<std::string> kind = decoder.layer_kind(index)) return *kind == "sliding_attention";
  constexpr Name kPattern{"", "attention.sliding_window_pattern"};
  const std::vector<int> listed = settings.counts(kPattern);
  if (listed.empty()) return (index + 1) % settings.size(kPattern, 2) != 0;
  if (std::ssize(listed) <= index) settings.reject(kPattern, "is too short");
  return listed[index] != 0;
}

Rope rotation(const ModelConfig& settings, int head_width) {
  if (!settings.is_gguf() && !settings.section("rope_scaling") && !settings.section("rope_parameters")) {
    settings.reject({"rope_scaling"}, "is missing");
  }
  const std::optional<double> window_base = settings.number({"", "rope.freq_base_swa"});
  if (window_base && window_base != settings.number({"", "rope.freq_base"})) {
    settings.refuse("unsupported_rope", "a second RoPE base for its windows");
  }
  // The models were trained without truncation, but their first GGUF files had no key to say so.
  return read_rope(settings, head_width, "full_attention", kRopeBase, {.yarn_truncates = !settings.is_gguf()});
}

Experts experts(const ModelConfig& settings, const TensorScope& layer, int width) {
  const Routing routing = read_routing(settings, {"num_local_experts", "expert_count"});
  const int hidden = settings.size({"intermediate_size", "expert_feed_forward_length"});
  const TensorScope tensors = layer.in({"mlp.experts."});
  const LinearOptions stacked{.needs_bias = true, .transposed = !settings.is_gguf(), .slices = routing.experts};
  const auto half = [&](std::string_view gguf_name, int parity) {
    LinearOptions options = stacked;
    if (!settings.is_gguf()) {  // One tensor, whose outputs alternate between gate and up.
      options.stored_rows = 2 * hidden;
      options.source_row = [parity](int row) { return int64_t{2} * row + parity; };
    }
    return tensors.linear({"gate_up_proj", gguf_name}, hidden, width, options);
  };
  return {.router = layer.linear({"mlp.router", "ffn_gate_inp"}, routing.experts, width, {.needs_bias = true}),
          .routing = routing,
          .routed = {.activation = Activation::kClampedSwiglu,
                     .gate = half("ffn_gate_exps", 0),
                     .up = half("ffn_up_exps", 1),
                     .down = tensors.linear({"down_proj", "ffn_down_exps"}, width, hidden, stacked)}};
}

}  // namespace

void describe_gpt_oss(SpecBuilder& builder) {
  const ModelConfig& settings = builder.settings;
  if (settings.positive({"swiglu_limit"}, 7) != 7 || settings.positive({"swiglu_alpha"}, 1.702) != 1.702) {
    settings.refuse("unsupported_activation", "a swiglu_limit other than 7 or a swiglu_alpha other than 1.702");
  }
  const Decoder decoder(builder, {.default_head_width = 64, .default_epsilon = 1e-5});
  const int window = settings.size({"sliding_window", "attention.sliding_window"}, 128);
  const Rope rope = rotation(settings, decoder.head_width);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope layer = decoder.layer(i);
    Attention attention = decoder.attention(layer, {.window = slides(settings, decoder, i) ? window : 0, .rope = rope});
    attention.sinks = layer.vector({"self_attn.sinks", "attn_sinks.weight"}, decoder.heads);
    decoder.add_layer(layer, attention, experts(settings, layer, decoder.width),
                      {"post_attention_layernorm", "post_attention_norm"});
  }
}

}  // namespace plimsoll
