// Falcon, which can only be sized: layer norms, one fused Q, K and V, and a network without a gate.

#include "model/families/decoder.h"
#include "model/families/registry.h"

namespace plimsoll {
namespace {

int falcon_kv_heads(const ModelConfig& config, int heads, bool is_new) {
  if (is_new) return config.size(config.spelled({"num_key_value_heads"}, {"num_kv_heads"}), heads);
  return config.flag({"multi_query"}).value_or(true) ? 1 : heads;
}

void describe_falcon(SpecBuilder& builder) {
  const ModelConfig& config = builder.config;
  ModelSpec& spec = builder.spec;
  const Name layers_name = config.spelled({"num_hidden_layers"}, {"n_layer"});
  builder.check_layer_count(layers_name, config.size(layers_name));
  const int width = spec.width = config.size({"hidden_size"});
  const int heads = config.size(config.spelled({"num_attention_heads"}, {"n_head"}));
  const int head_width = width / heads;
  const int hidden = config.size({"ffn_hidden_size"}, 4 * width);
  const bool is_new = config.flag({"new_decoder_architecture"}).value_or(false);
  const int kv_heads = falcon_kv_heads(config, heads, is_new);
  const int keys = checked_width(config, {"num_kv_heads"}, kv_heads, head_width);
  const bool is_parallel = config.flag({"parallel_attn"}).value_or(true);
  const bool has_two_norms = !is_parallel || config.count({"num_ln_in_parallel_attn"}).value_or(is_new ? 2 : 1) == 2;
  const LinearOptions options{builder.expects("bias")};

  const TensorScope body = TensorScope(builder).in({"transformer."});
  bind_embedding_and_head(builder, body, {"word_embeddings.weight"}, true);
  spec.trained_context = config.count({"max_position_embeddings"}).value_or(2048);
  body.norm({"ln_f"}, Norm::Kind::kLayer, width, 0);
  for (int i = 0; i < config.size(layers_name); ++i) {
    const TensorScope layer = body.layer({"h."}, i);
    const Attention attention{
        .heads = heads,
        .state = builder.add_state({.heads = kv_heads, .key_width = head_width, .value_width = head_width}),
        .key = layer.linear({"self_attention.query_key_value"}, width + 2 * keys, width, options),  // With Q and V.

        .output = layer.linear({"self_attention.dense"}, width, width, options)};
    const FeedForward network{.up = layer.linear({"mlp.dense_h_to_4h"}, hidden, width, options),
                              .down = layer.linear({"mlp.dense_4h_to_h"}, width, hidden, options)};
    const auto norm = [&](Name name) { return layer.norm(name, Norm::Kind::kLayer, width, 0); };
    spec.layers.push_back({{{norm({"ln_attn"}), attention}, {has_two_norms ? norm({"ln_mlp"}) : Norm{}, network}}});
  }
}

}  // namespace

std::vector<Family> falcon_families() { return {{.model_types = {"falcon"}, .describe = describe_falcon}}; }

}  // namespace plimsoll
