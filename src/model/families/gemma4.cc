// Gemma 4: windowed and full layers differ in their heads. The small models' last layers read earlier layers' caches,
// and each of their layers has an input of its own. One model has experts beside its dense networks.

#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "model/families/families.h"
#include "model/families/gemma_layers.h"

namespace plimsoll {
namespace {

constexpr std::string_view kGemma4Defaults = R"({
  "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
  "num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 131072, "sliding_window": 512,
  "hidden_size_per_layer_input": 256,
  "rope_parameters": {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})";
constexpr Name kSharingLayers{"num_kv_shared_layers", "attention.shared_kv_layers"};
constexpr Name kLayerInputWidth{"hidden_size_per_layer_input", "embedding_length_per_layer_input"};

/// Newer releases of transformers list the layers that differ from the rest, by their number.
void apply_layer_overrides(const ModelConfig& overrides, std::vector<AttentionOptions>& layers) {
  for (const std::string& key : overrides.keys()) {
    size_t index = layers.size();
    const char* end = key.data() + key.size();
    const bool is_layer = std::from_chars(key.data(), end, index).ptr == end && index < layers.size();
    const std::optional<ModelConfig> own = is_layer ? overrides.section(key) : std::nullopt;
    if (!own) overrides.reject({"per_layer_config"}, "has an entry that is not a layer's");
    for (const std::string& name : own->keys()) {
      if (name == "head_dim" || name == "num_key_value_heads") continue;
      overrides.refuse("unsupported_architecture", fmt::format("a layer with its own \"{}\"", printable(name)));
    }
    layers[index].head_width = own->size({"head_dim"}, layers[index].head_width);
    layers[index].kv_heads = own->size({"num_key_value_heads"}, layers[index].kv_heads);
  }
}

std::vector<AttentionOptions> attention_by_layer(const ModelConfig& settings, const Decoder& decoder) {
  std::vector<bool> windowed = windowed_layers(settings, decoder);
  if (!settings.is_gguf()) windowed.back() = false;  // As transformers does, whatever the list says.
  const std::optional<ModelConfig> overrides = settings.section("per_layer_config");
  std::vector<AttentionOptions> layers;
  for (int i = 0; i < decoder.layer_count; ++i) {
    AttentionOptions layer{.window = windowed[i] ? settings.size(kGemmaWindow) : 0,
                           .has_head_norms = true,
                           .kv_heads = decoder.kv_heads_at(i),
                           .head_width = decoder.head_width};
    if (settings.is_gguf()) {
      const TensorScope scope = decoder.layer(i);
      layer.values_are_keys = !scope.has({"", "attn_v.weight"}) && !scope.has({"", "attn_qkv.weight"});
      if (windowed[i]) layer.head_width = settings.size({"", "attention.key_length_swa"});
    } else if (!windowed[i]) {
      layer.values_are_keys = settings.flag({"attention_k_eq_v"}).value_or(false);
      if (!overrides) layer.head_width = settings.size({"global_head_dim"}, 512);
      if (!overrides && layer.values_are_keys) {
        layer.kv_heads = settings.size({"num_global_key_value_heads"}, layer.kv_heads);
      }
    }
    layers.push_back(layer);
  }
  if (overrides) apply_layer_overrides(*overrides, layers);
  return layers;
}

/// Published files hold these for the layers that share a cache, too.
void ignore_keys_and_values(const TensorScope& scope) {
  scope.ignore({"self_attn.k_proj.weight", "attn_k.weight"});
  scope.ignore({"self_attn.v_proj.weight", "attn_v.weight"});
  scope.ignore({"self_attn.k_norm.weight", "attn_k_norm.weight"});
}

int dense_width(const ModelConfig& settings, int index, bool shares_cache) {
  constexpr Name kWidth{"intermediate_size", "feed_forward_length"};
  const std::vector<int> listed = settings.counts(kWidth);
  if (listed.empty()) {
    const bool is_doubled = shares_cache && settings.flag({"use_double_wide_mlp"}).value_or(false);
    return checked_width(settings, kWidth, settings.size(kWidth), is_doubled ? 2 : 1);
  }
  if (index >= std::ssize(listed) || listed[index] == 0) settings.reject(kWidth, "lacks a layer's width");
  return listed[index];
}

Experts experts_beside(const FeedForward& dense, const ModelConfig& settings, const Decoder& decoder,
                       const TensorScope& scope) {
  Experts experts{.routing =
                      read_routing(settings, {"num_experts", "expert_count"}, {"top_k_experts", "expert_used_count"})};
  const int count = experts.routing.experts;
  const float shrink = 1 / std::sqrt(static_cast<float>(decoder.width));
  const VectorOptions shrunk{.value_map = [shrink](float scale) { return scale * shrink; }};
  experts.router = scope.linear({"router.proj", "ffn_gate_inp"}, count, decoder.width);
  experts.router_norm = {.kind = Norm::Kind::kRms,
                         .weight = scope.vector({"router.scale", "ffn_gate_inp.scale"}, decoder.width, shrunk),
                         .epsilon = decoder.epsilon};
  experts.routing.expert_scales = scope.vector({"router.per_expert_scale", "ffn_down_exps.scale"}, count);
  const int hidden = settings.size({"moe_intermediate_size", "expert_feed_forward_length"});
  experts.routed = decoder.routed_experts(scope, "experts.", count, hidden);
  experts.routed_output_norm = decoder.norm(scope, {"post_feedforward_layernorm_2", "post_ffw_norm_2"});
  experts.shared = dense;
  experts.shared_norm = decoder.norm(scope, kGemmaNetworkNorm);
  experts.shared_output_norm = decoder.norm(scope, {"post_feedforward_layernorm_1", "post_ffw_norm_1"});
  return experts;
}

void bind_layer_inputs(SpecBuilder& builder, const Decoder& decoder, int width) {
  const int all = checked_width(builder.settings, kLayerInputWidth, decoder.layer_count, width);
  const TensorScope& body = decoder.body();
  LayerInputs& inputs = builder.spec.layer_inputs;
  inputs.table =
      body.matrix({"embed_tokens_per_layer.weight", "per_layer_token_embd.weight"}, builder.spec.vocabulary, all);
  inputs.table_scale = std::sqrt(static_cast<float>(width));
  inputs.projection = body.linear({"per_layer_model_projection", "per_layer_model_proj"}, all, decoder.width);
  inputs.norm = decoder.norm(body, {"per_layer_projection_norm", "per_layer_proj_norm"}, width);
  inputs.norm.group = width;
  // The projection is divided by the root of the model's width, which the norm undoes except in its epsilon.
  inputs.norm.epsilon *= static_cast<float>(decoder.width);
  inputs.scale = std::sqrt(0.5F);
}

Block layer_input_block(const Decoder& decoder, const TensorScope& scope, int index, int width) {
  return {.operation = LayerInput{index, decoder.activation,
                                  scope.linear({"per_layer_input_gate", "inp_gate"}, width, decoder.width),
                                  scope.linear({"per_layer_projection", "proj"}, decoder.width, width)},
          .output_norm = decoder.norm(scope, {"post_per_layer_input_norm", "post_norm"})};
}

Layer layer_around(const Attention& attention, const ModelConfig& settings, const Decoder& decoder, int index) {
  const TensorScope scope = decoder.layer(index);
  const FeedForward dense = decoder.feed_forward(scope, dense_width(settings, index, !attention.key));
  const bool has_experts =
      settings.is_gguf() ? scope.has({"", "ffn_gate_inp.weight"}) : settings.flag({"enable_moe_block"}).value_or(false);
  Layer layer = has_experts ? gemma_layer(decoder, scope, attention, experts_beside(dense, settings, decoder, scope),
                                          {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"})
                            : gemma_layer(decoder, scope, attention, dense);
  constexpr Name kLayerScale{"layer_scalar", "layer_output_scale.weight"};
  if (!settings.is_gguf() || scope.has(kLayerScale))
    layer.scale = scope.vector(kLayerScale, 1, {.is_parameter = false});
  return layer;
}

}  // namespace

void describe_gemma4(SpecBuilder& builder) {
  const ModelConfig& settings = builder.settings;
  // The defaults of gemma4_unified_text differ, and its configs state every size.
  if (settings.model_type() == "gemma4_text") builder.settings.fall_back_on(kGemma4Defaults);
  if (settings.text({"use_bidirectional_attention"}) == "all") {
    settings.refuse("unsupported_architecture", "attention that looks ahead");
  }
  const Decoder decoder = gemma_decoder(builder, /*norms_add_one=*/false);
  const int input_width = settings.count(kLayerInputWidth).value_or(0);
  if (input_width > 0) bind_layer_inputs(builder, decoder, input_width);

  const int first_sharing = decoder.layer_count - settings.count(kSharingLayers).value_or(0);
  std::array<int, 2> latest_states = {kNone, kNone};  // Of a full layer, and of a windowed one.
  const std::vector<AttentionOptions> layers = attention_by_layer(settings, decoder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope scope = decoder.layer(i);
    AttentionOptions options = layers[i];
    options.rope = gemma_rope(settings, decoder, options.head_width, options.window > 0);
    int& latest = latest_states[options.window > 0 ? 1 : 0];
    if (i >= first_sharing) {
      if (latest == kNone) settings.reject(kSharingLayers, "leaves a layer with no cache to read");
      options.shared_state = latest;
      ignore_keys_and_values(scope);
    }
    Attention attention = decoder.attention(scope, options);
    attention.scale = 1;
    attention.value_norm = {.kind = Norm::Kind::kRms, .epsilon = decoder.epsilon};
    latest = attention.state;

    Layer layer = layer_around(attention, settings, decoder, i);
    if (input_width > 0) layer.blocks.push_back(layer_input_block(decoder, scope, i, input_width));
    builder.spec.layers.push_back(std::move(layer));
  }
}

}  // namespace plimsoll
