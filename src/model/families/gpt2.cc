// GPT-2: learned positions, layer norms, biases everywhere and one fused Q, K and V.

#include <cmath>

#include "model/families/decoder.h"
#include "model/families/families.h"

namespace plimsoll {

void describe_gpt2(SpecBuilder& builder) {
  const ModelConfig& settings = builder.settings;
  ModelSpec& spec = builder.spec;
  constexpr Name kHeads{"n_head", "attention.head_count"};
  const int width = spec.width = settings.size({"n_embd", "embedding_length"});
  const int heads = settings.size(kHeads);
  if (width % heads != 0) settings.reject(kHeads, "does not divide the model's width");
  const int head_width = width / heads;
  const int hidden = settings.size({"n_inner", "feed_forward_length"}, 4 * width);
  const auto epsilon =
      static_cast<float>(settings.positive({"layer_norm_epsilon", "attention.layer_norm_epsilon"}, 1e-5));

  TensorScope body(builder);
  if (!body.has({"ln_f.weight", "output_norm.weight"})) body = body.in({"transformer."});
  bind_embedding_and_head(builder, body, {"wte.weight", "token_embd.weight"}, true);
  spec.trained_context = settings.size({"n_positions", "context_length"});
  spec.position_embedding = body.matrix({"wpe.weight", "position_embd.weight"}, spec.trained_context, width);
  spec.final_norm = body.norm({"ln_f", "output_norm"}, Norm::Kind::kLayer, width, epsilon);

  // transformers stores these matrices as [inputs][outputs].
  const LinearOptions options{.needs_bias = true, .transposed = !settings.is_gguf()};
  for (int i = 0; i < settings.size({"n_layer", "block_count"}); ++i) {
    const TensorScope layer = body.layer({"h.", "blk."}, i);
    const auto third = [&](int which) {
      const RowMap rows = rows_from(int64_t{which} * width);
      return layer.linear({"attn.c_attn", "attn_qkv"}, width, width, {true, 3 * width, rows, options.transposed});
    };
    Attention attention{.heads = heads, .query = third(0), .key = third(1), .value = third(2)};
    attention.output = layer.linear({"attn.c_proj", "attn_output"}, width, width, options);
    attention.state = builder.add_state({.heads = heads, .key_width = head_width, .value_width = head_width});
    if (settings.flag({"scale_attn_weights"}).value_or(true))
      attention.scale /= std::sqrt(static_cast<float>(head_width));
    if (settings.flag({"scale_attn_by_inverse_layer_idx"}).value_or(false))
      attention.scale /= static_cast<float>(i + 1);
    layer.ignore({"attn.bias"});  // Causal masks, in older checkpoints.
    layer.ignore({"attn.masked_bias"});

    const FeedForward network{.activation = read_activation(settings, {"activation_function"}, Activation::kGeluTanh),
                              .up = layer.linear({"mlp.c_fc", "ffn_up"}, hidden, width, options),
                              .down = layer.linear({"mlp.c_proj", "ffn_down"}, width, hidden, options)};
    spec.layers.push_back({{{layer.norm({"ln_1", "attn_norm"}, Norm::Kind::kLayer, width, epsilon), attention},
                            {layer.norm({"ln_2", "ffn_norm"}, Norm::Kind::kLayer, width, epsilon), network}}});
  }
}

}  // namespace plimsoll
