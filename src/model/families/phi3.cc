// Phi-3, 3.5 and 4: Llama with Q, K and V in one tensor, and gate and up in another.

#include "model/families/decoder.h"
#include "model/families/registry.h"

namespace plimsoll {
namespace {

void describe_phi3(SpecBuilder& builder) {
  using Layout = AttentionOptions::Layout;
  constexpr Name kGateAndUp{"mlp.gate_up_proj", "ffn_up"};
  const ModelConfig& config = builder.config;
  const Decoder decoder(builder, {.default_epsilon = 1e-5, .attention_bias = DecoderOptions::AttentionBias::kNowhere});
  const int width = decoder.width;
  const int hidden = config.size({"intermediate_size", "feed_forward_length"});
  const int window = config.count({"sliding_window", "attention.sliding_window"}).value_or(0);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope layer = decoder.layer(i);
    const Layout layout = layer.has({"", "attn_q.weight"}) ? Layout::kSeparate : Layout::kFused;
    const Attention attention = decoder.attention(layer, {.window = window, .layout = layout});
    const FeedForward network{
        .activation = decoder.activation,
        .gate = layer.linear(kGateAndUp, hidden, width, {.stored_rows = 2 * hidden}),
        .up = layer.linear(kGateAndUp, hidden, width, {.stored_rows = 2 * hidden, .source_row = rows_from(hidden)}),
        .down = layer.linear({"mlp.down_proj", "ffn_down"}, width, hidden)};
    decoder.add_layer(layer, attention, network);
  }
}

}  // namespace

std::vector<Family> phi3_families() {
  return {{.name = "phi3", .model_types = {"phi3"}, .gguf_architectures = {"phi3"}, .describe = describe_phi3}};
}

}  // namespace plimsoll
