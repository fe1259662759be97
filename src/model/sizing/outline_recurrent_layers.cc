// Models in which some layers keep a fixed state instead of a cache.

#include <algorithm>

#include "model/sizing/outline_blocks.h"
#include "model/sizing/outline_layers.h"
#include "model/sizing/tensor_names.h"

namespace plimsoll::sizing {
namespace {

/// Returns the width of the values.
Checked set_recurrence(Outline& outline, int heads, int key_width, int value_width) {
  LayerSizes& layer = outline.layer();
  const Checked values = Checked(heads) * value_width;
  layer.recurrent_heads = heads;
  layer.recurrent_width = values.narrow();
  layer.recurrent_state = (values * key_width).value;
  return values;
}

void add_gated_delta(Outline& outline) {
  const int width = outline.model.width;
  const int heads = outline.size("linear_num_value_heads");
  const int key_width = outline.size("linear_key_head_dim");
  const int value_width = outline.size("linear_value_head_dim");
  const Checked values = set_recurrence(outline, heads, key_width, value_width);
  const Checked mixed = values + Checked(2) * outline.size("linear_num_key_heads") * key_width;
  outline.linear("linear_attn.in_proj_qkv", mixed, width);
  outline.linear("linear_attn.in_proj_z", values, width);
  outline.linear("linear_attn.in_proj_a", heads, width);
  outline.linear("linear_attn.in_proj_b", heads, width);
  outline.linear("linear_attn.out_proj", width, values);
  outline.vector("linear_attn.norm", 2 * heads + value_width);
  add_convolution(outline, mixed, outline.size("linear_conv_kernel_dim"), false);
}

void add_qwen_hybrid_layer(Outline& outline) {
  const std::string kind = outline.kind_in("layer_types");
  const bool by_period = (outline.index() + 1) % outline.size("full_attention_interval") != 0;
  if (kind.empty() ? by_period : kind == "linear_attention") {
    add_gated_delta(outline);
  } else {
    read_heads(outline);
    add_attention(outline);
  }
  add_network_or_experts(outline);
  outline.norms(2);
}

int lfm2_network_width(const Outline& outline) {
  const int stated = outline.size(outline.spelling({"block_ff_dim", "intermediate_size"}));
  if (!outline.flag("block_auto_adjust_ff_dim")) return stated;
  const int gated = 2 * stated / 3;
  constexpr Name kMultiplier{"block_ffn_dim_multiplier"};
  if (!outline.settings.number(kMultiplier)) return gated;
  const double scaled = outline.settings.positive(kMultiplier) * gated;
  if (scaled > ModelConfig::kLargestCount) outline.settings.reject(kMultiplier, "is too large");
  return static_cast<int>(round_up(static_cast<uint64_t>(scaled), outline.size("block_multiple_of")));
}

void add_lfm2_layer(Outline& outline) {
  const Checked width = outline.model.width;
  const std::string kind = outline.kind_in("layer_types");
  const std::vector<int> attending = outline.list("full_attn_idxs");
  const bool is_unlisted = !attending.empty() && std::ranges::find(attending, outline.index()) == attending.end();
  if (kind.empty() ? is_unlisted : kind == "conv") {
    const bool bias = outline.flag("conv_bias");
    outline.linear("conv.in_proj", width * 3, width, bias);
    outline.linear("conv.out_proj", width, width, bias);
    add_convolution(outline, width, outline.size("conv_L_cache"), bias);
  } else {
    read_heads(outline);
    add_attention(outline);
  }
  if (outline.traits.experts) {
    add_network_or_experts(outline);
  } else {
    add_network(outline, "feed_forward", lfm2_network_width(outline));
  }
  outline.norms(2);
}

struct MambaSizes {
  int heads, head_width, state_width;
  bool bias, convolution_bias;
};

void add_mamba2(Outline& outline, const MambaSizes& sizes) {
  const auto [heads, head_width, key_width, bias, convolution_bias] = sizes;
  const Checked values = set_recurrence(outline, heads, key_width, head_width);
  const Checked mixed =
      values + Checked(2) * outline.size(outline.spelling({"mamba_n_groups", "n_groups"})) * key_width;
  outline.linear("mixer.in_proj", values + mixed + heads, outline.model.width, bias);
  outline.linear("mixer.out_proj", outline.model.width, values, bias);
  outline.vector("mixer.norm", values + Checked(3) * heads);
  add_convolution(outline, mixed, outline.size(outline.spelling({"mamba_d_conv", "conv_kernel"})), convolution_bias);
}

void add_granite_hybrid_layer(Outline& outline) {
  const std::string kind = outline.kind_in("layer_types");
  if (kind.empty() || kind == "mamba" || kind == "linear_attention") {
    const int heads = outline.size("mamba_n_heads");
    const int values = (Checked(outline.model.width) * outline.size("mamba_expand")).narrow();
    if (values % heads != 0) outline.settings.reject({"mamba_n_heads"}, "does not divide the recurrence's width");
    add_mamba2(outline, {heads, values / heads, outline.size("mamba_d_state"), outline.flag("mamba_proj_bias"),
                         outline.flag("mamba_conv_bias")});
  } else {
    read_heads(outline);
    add_attention(outline);
  }
  if (outline.settings.count({"num_local_experts"}) != 0) {
    add_experts(outline, "block_sparse_moe", outline.size("intermediate_size"));
  }
  add_network(outline, "shared_mlp", outline.size("shared_intermediate_size"));
  outline.norms(2);
}

void add_nemotron_experts(Outline& outline) {
  const int latent = outline.count("moe_latent_size");
  outline.linear("mixer.fc1_latent_proj", latent, outline.model.width);
  outline.linear("mixer.fc2_latent_proj", outline.model.width, latent);
  add_experts(outline, "mixer", outline.size("moe_intermediate_size"), Gate::kWithout, latent);
  add_network(outline, "mixer.shared_experts", outline.size("moe_shared_expert_intermediate_size"), Gate::kWithout);
}

std::string nemotron_pattern(const Outline& outline) {
  return outline.settings.text({"hybrid_override_pattern"}).value_or("");
}

void add_nemotron_h_layer(Outline& outline) {
  std::string kind = outline.kind_in("layers_block_type");
  if (kind.empty()) kind = nemotron_pattern(outline).substr(outline.index(), 1);
  if (kind == "M" || kind == "mamba" || kind == "linear_attention") {
    add_mamba2(outline, {outline.size("mamba_num_heads"), outline.size("mamba_head_dim"),
                         outline.size("ssm_state_size"), outline.flag("use_bias"), outline.flag("use_conv_bias")});
  } else if (kind == "*" || kind == "attention" || kind == "full_attention") {
    read_heads(outline);
    add_attention(outline, "mixer");
  } else if (kind == "-" || kind == "mlp") {
    add_network(outline, "mixer", outline.size("intermediate_size"), Gate::kWithout);
  } else if (kind == "E" || kind == "moe") {
    add_nemotron_experts(outline);
  } else {
    outline.refuse_kind(kind);
  }
  outline.norms(1);
}

}  // namespace

void outline_granite_hybrid(Outline& outline) { outline.add_layers(add_granite_hybrid_layer); }

void outline_lfm2(Outline& outline) { outline.add_layers(add_lfm2_layer); }

void outline_nemotron_h(Outline& outline) {
  if (outline.settings.mentions({"block_configs"})) outline.refuse_kind("block_configs");
  size_t layers = outline.settings.texts({"layers_block_type"}).size();
  if (layers == 0) layers = nemotron_pattern(outline).size();
  if (layers == 0 || layers > kMostLayers)
    outline.settings.reject({"hybrid_override_pattern"}, "is missing or too long");
  outline.add_layers(add_nemotron_h_layer, static_cast<int>(layers));
}

void outline_qwen_hybrid(Outline& outline) { outline.add_layers(add_qwen_hybrid_layer); }

}  // namespace plimsoll::sizing
