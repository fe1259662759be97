#include "model/sizing/outline_blocks.h"

#include <algorithm>

namespace plimsoll::sizing {
namespace {

bool slides_by_family(const Outline& outline) {
  const ModelConfig& settings = outline.settings;
  if (!settings.flag({"use_sliding_window"}).value_or(true)) return false;
  switch (outline.traits.slides) {
    case Traits::Slides::kAlways: return true;
    case Traits::Slides::kPeriodic: return (outline.index() + 1) % outline.size("sliding_window_pattern") != 0;
    case Traits::Slides::kLate: return outline.index() >= outline.count("max_window_layers");
    case Traits::Slides::kNever: break;
  }
  return false;
}

bool lists_layer(const Outline& outline, std::string_view key) {
  const std::vector<int> layers = outline.list(key);
  return std::ranges::find(layers, outline.index()) != layers.end();
}

std::string_view expert_count_key(const Outline& outline) {
  return outline.spelling({"n_routed_experts", "num_local_experts", "num_experts"});
}

bool has_experts(const Outline& outline) {
  const ModelConfig& settings = outline.settings;
  if (!outline.traits.experts || settings.count({expert_count_key(outline)}) == 0) return false;
  if (const std::string kind = outline.kind_in("mlp_layer_types"); !kind.empty()) return kind != "dense";
  if (!outline.list("moe_layers").empty()) return lists_layer(outline, "moe_layers");
  const int index = outline.index();
  const int step = settings.size({outline.spelling({"decoder_sparse_step", "interleave_moe_layer_step"})}, 1);
  return index >= outline.count(outline.spelling({"first_k_dense_replace", "num_dense_layers"})) &&
         index % settings.size({"moe_layer_freq"}, 1) == 0 && (index + 1) % step == 0 &&
         !lists_layer(outline, "mlp_only_layers");
}

void add_matrices(Outline& outline, const std::string& module, int width, int hidden, Gate gate, int copies) {
  const bool bias = outline.flag("mlp_bias");
  if (gate == Gate::kWith) outline.linear(module + ".gate_proj", hidden, width, bias, copies);
  outline.linear(module + ".up_proj", hidden, width, bias, copies);
  outline.linear(module + ".down_proj", width, hidden, bias, copies);
}

void add_indexer(Outline& outline) {
  const int width = outline.count("index_head_dim");
  if (width == 0 || outline.kind_in("indexer_types") == "shared") return;
  const Checked heads = outline.size("index_n_heads");
  outline.layer().indexer_width = width;
  outline.linear("self_attn.indexer.wq_b", heads * width, outline.layer().query_rank);
  outline.linear("self_attn.indexer.wk", width, outline.model.width);
  outline.linear("self_attn.indexer.weights_proj", heads, outline.model.width);
  outline.vector("self_attn.indexer.k_norm", Checked(2) * width);
}

}  // namespace

void read_heads(Outline& outline) {
  const ModelConfig& settings = outline.settings;
  LayerSizes& layer = outline.layer();
  layer.heads = outline.size(outline.spelling({"n_head", "num_attention_heads"}));
  layer.kv_heads = settings.size({"num_key_value_heads"}, layer.heads);
  layer.key_width = layer.value_width =
      settings.size({outline.spelling({"attention_head_dim", "head_dim"})}, outline.model.width / layer.heads);
  const std::string kind = outline.kind_in("layer_types");
  if (kind == "chunked_attention") {
    layer.window = outline.count("attention_chunk_size");
    layer.chunked = layer.window > 0;
  } else if (kind.empty() ? slides_by_family(outline) : kind == "sliding_attention") {
    layer.window = outline.count("sliding_window");
  } else if (!kind.empty() && kind != "full_attention" && kind != "attention") {
    outline.refuse_kind(kind);
  }
}

void add_attention(Outline& outline, std::string_view module, bool has_values) {
  const LayerSizes& layer = outline.layer();
  const Traits& traits = outline.traits;
  const int width = outline.model.width;
  const std::string prefix = std::string(module) + ".";
  const bool bias = traits.bias != Traits::Bias::kNone && outline.flag("attention_bias");
  const Checked queries = Checked(layer.heads) * layer.key_width;
  const Checked keys = Checked(layer.shares_kv ? 0 : layer.kv_heads) * layer.key_width;
  if (traits.fused_qkv) {
    outline.linear(prefix + "qkv_proj", queries + keys * 2, width, bias);
  } else {
    outline.linear(prefix + "q_proj", queries * (traits.gated_query ? 2 : 1), width, bias);
    outline.linear(prefix + "k_proj", keys, width, bias);
    if (has_values) outline.linear(prefix + "v_proj", keys, width, bias);
  }
  outline.linear(prefix + "o_proj", width, queries, bias && traits.bias == Traits::Bias::kAll);
  if (traits.head_norms == Traits::HeadNorms::kNone || !outline.settings.flag({"use_qk_norm"}).value_or(true)) return;
  const Checked shared = Checked(layer.key_width) * (layer.shares_kv ? 1 : 2);
  outline.vector(prefix + "norm", traits.head_norms == Traits::HeadNorms::kShared ? shared : queries + keys);
}

void add_latent_attention(Outline& outline) {
  LayerSizes& layer = outline.layer();
  const int width = outline.model.width;
  const int rank = outline.size("kv_lora_rank");
  const int rotated = outline.size("qk_rope_head_dim");
  const int plain = outline.size("qk_nope_head_dim");
  layer.latent = true;
  layer.heads = outline.size("num_attention_heads");
  layer.kv_heads = 1;
  layer.key_width = rank + rotated;
  layer.value_width = rank;
  layer.query_rank = outline.count("q_lora_rank");
  layer.expanded_key_width = plain + rotated;
  layer.expanded_value_width = outline.size("v_head_dim");

  const Checked heads = layer.heads;
  const bool bias = outline.flag("attention_bias");
  if (layer.query_rank == 0) outline.linear("self_attn.q_proj", heads * layer.expanded_key_width, width);
  outline.linear("self_attn.q_a_proj", layer.query_rank, width, bias);
  outline.linear("self_attn.q_b_proj", heads * layer.expanded_key_width, layer.query_rank);
  outline.linear("self_attn.kv_a_proj_with_mqa", layer.key_width, width, bias);
  outline.linear("self_attn.kv_b_proj", heads * (plain + layer.expanded_value_width), rank);
  outline.linear("self_attn.o_proj", width, heads * layer.expanded_value_width, bias);
  outline.vector("self_attn.norm", layer.query_rank + rank);
  add_indexer(outline);
}

void add_convolution(Outline& outline, Checked channels, int taps, bool bias) {
  outline.layer().convolution_taps = taps;
  outline.layer().convolution_state = (channels * (taps - 1)).value;
  outline.vector("conv1d", channels * (taps + (bias ? 1 : 0)));
}

void add_network(Outline& outline, std::string_view module, int hidden, Gate gate) {
  outline.layer().ffn_width += hidden;
  add_matrices(outline, std::string(module), outline.model.width, hidden, gate, 1);
}

void add_experts(Outline& outline, std::string_view module, int hidden, Gate gate, int width) {
  LayerSizes& layer = outline.layer();
  const std::string_view used = outline.spelling({"top_k_experts", "experts_per_token", "num_experts_per_tok"});
  layer.experts = outline.size(expert_count_key(outline));
  layer.experts_used = outline.size(used);
  layer.expert_width = hidden;
  if (layer.experts_used > layer.experts) outline.settings.reject({used}, "is above the number of experts");
  const std::string name(module);
  outline.linear(name + ".gate", layer.experts, outline.model.width, outline.flag("mlp_bias"));
  add_matrices(outline, name + ".experts.0", width > 0 ? width : outline.model.width, hidden, gate, layer.experts);
}

void add_network_or_experts(Outline& outline) {
  if (!has_experts(outline)) {
    return add_network(outline, "mlp", outline.size(outline.spelling({"intermediate_size_mlp", "intermediate_size"})));
  }
  const int hidden = outline.size(outline.spelling({"moe_intermediate_size", "intermediate_size"}));
  add_experts(outline, "mlp", hidden);
  add_network(outline, "mlp.shared_experts", (Checked(hidden) * outline.count("n_shared_experts")).narrow());
  if (const int gated = outline.count("shared_expert_intermediate_size"); gated > 0) {
    add_network(outline, "mlp.shared_expert", gated);
    outline.linear("mlp.shared_expert_gate", 1, outline.model.width);
  }
}

}  // namespace plimsoll::sizing
