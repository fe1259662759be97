// GPT-2: learned positions, layer norms, biases everywhere and one fused Q, K and V.

#include <cmath>

#include "model/families/decoder.h"
#include "model/families/registry.h"

namespace plimsoll {
namespace {

void describe_gpt2(SpecBuilder& builder) {
  const ModelConfig& config = builder.config;
  ModelSpec& spec = builder.spec;
  const Name heads_name = config.spelled({"n_head", "attention.head_count"}, {"num_attention_heads"});
  const Name layers_name = config.spelled({"n_layer", "block_count"}, {"num_hidden_layers"});
  const int layers = config.size(layers_name);
  builder.check_layer_count(layers_name, layers);
  const int width = spec.width = config.size(config.spelled({"n_embd", "embedding_length"}, {"hidden_size"}));
  const int heads = config.size(heads_name);
  if (width % heads != 0) config.reject(heads_name, "does not divide the model's width");
  const int head_width = width / heads;
  const int hidden = config.size({"n_inner", "feed_forward_length"}, 4 * width);
  const auto epsilon =
      static_cast<float>(config.positive({"layer_norm_epsilon", "attention.layer_norm_epsilon"}, 1e-5));

  TensorScope body(builder);
  if (!body.has({"ln_f.weight", "output_norm.weight"})) body = body.in({"transformer."});
  bind_embedding_and_head(builder, body, {"wte.weight", "token_embd.weight"}, true);
  spec.trained_context = config.size(config.spelled({"n_positions", "context_length"}, {"max_position_embeddings"}));
  spec.position_embedding = body.matrix({"wpe.weight", "position_embd.weight"}, spec.trained_context, width);
  spec.final_norm = body.norm({"ln_f", "output_norm"}, Norm::Kind::kLayer, width, epsilon);

  // transformers stores these matrices as [inputs][outputs].
  const LinearOptions options{.needs_bias = true, .transposed = !config.is_gguf()};
  for (int i = 0; i < layers; ++i) {
    const TensorScope layer = body.layer({"h.", "blk."}, i);
    const auto third = [&](int which) {
      const RowMap rows = rows_from(int64_t{which} * width);
      return layer.linear({"attn.c_attn", "attn_qkv"}, width, width, {true, 3 * width, rows, options.transposed});
    };
    Attention attention{.heads = heads, .query = third(0), .key = third(1), .value = third(2)};
    attention.output = layer.linear({"attn.c_proj", "attn_output"}, width, width, options);
    attention.state = builder.add_state({.heads = heads, .key_width = head_width, .value_width = head_width});
    if (config.flag({"scale_attn_weights"}).value_or(true))
      attention.scale /= std::sqrt(static_cast<float>(head_width));
    if (config.flag({"scale_attn_by_inverse_layer_idx"}).value_or(false)) attention.scale /= static_cast<float>(i + 1);
    layer.ignore({"attn.bias"});  // Causal masks, in older checkpoints.
    layer.ignore({"attn.masked_bias"});

    const FeedForward network{.activation = read_activation(config, {"activation_function"}, Activation::kGeluTanh),
                              .up = layer.linear({"mlp.c_fc", "ffn_up"}, hidden, width, options),
                              .down = layer.linear({"mlp.c_proj", "ffn_down"}, width, hidden, options)};
    spec.layers.push_back({{{layer.norm({"ln_1", "attn_norm"}, Norm::Kind::kLayer, width, epsilon), attention},
                            {layer.norm({"ln_2", "ffn_norm"}, Norm::Kind::kLayer, width, epsilon), network}}});
  }
}

}  // namespace

std::vector<Family> gpt2_families() {
  return {{.name = "gpt2",
           .model_types = {"gpt2"},
           .gguf_architectures = {"gpt2"},
           .describe = describe_gpt2,
           .defaults = R"("max_position_embeddings": 1024)"}};
}

}  // namespace plimsoll
