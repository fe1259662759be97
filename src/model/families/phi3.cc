// Phi-3, 3.5 and 4: Llama with Q, K and V in one tensor, and gate and up in another.

#include "model/families/decoder.h"
#include "model/families/families.h"

namespace plimsoll {

void describe_phi3(SpecBuilder& builder) {
  using Layout = AttentionOptions::Layout;
  constexpr Name kGateAndUp{"mlp.gate_up_proj", "ffn_up"};
  const ModelConfig& settings = builder.settings;
  const Decoder decoder(builder, {.default_epsilon = 1e-5});
  const int width = decoder.width;
  const int hidden = settings.size({"intermediate_size", "feed_forward_length"});
  const int window = settings.count({"sliding_window", "attention.sliding_window"}).value_or(0);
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

}  // namespace plimsoll
