// Models in which every layer attends.

#include <algorithm>
#include <charconv>

#include "model/sizing/outline_blocks.h"
#include "model/sizing/outline_layers.h"

namespace plimsoll::sizing {
namespace {

/// DeepSeek-V4 keeps an indexer, and overlaps its pooling windows, in the layers that compress least.
constexpr int kSparseCompression = 4;
constexpr int kHeavyCompression = 128;

int compression_of(const Outline& outline) {
  const std::string kind = outline.kind_in("layer_types");
  if (kind == "sliding_attention") return 0;
  if (kind.empty()) {
    const std::vector<int> ratios = outline.list("compress_ratios");
    if (std::ssize(ratios) <= outline.index()) outline.settings.reject({"compress_ratios"}, "lacks a layer");
    return ratios[outline.index()];
  }
  const bool is_sparse = kind == "compressed_sparse_attention";
  if (!is_sparse && kind != "heavily_compressed_attention") outline.refuse_kind(kind);
  const int usual = is_sparse ? kSparseCompression : kHeavyCompression;
  const std::optional<ModelConfig> rates = outline.section("compress_rates");
  return rates ? rates->size({kind}, usual) : usual;
}

void add_compressor(Outline& outline, const std::string& module, int head_width) {
  const int ratio = outline.layer().compression;
  const Checked rows = Checked(head_width) * (ratio == kSparseCompression ? 2 : 1);
  outline.linear(module + ".wkv", rows, outline.model.width);
  outline.linear(module + ".wgate", rows, outline.model.width);
  outline.vector(module + ".norm", rows * ratio + head_width);
}

void add_deepseek4_layer(Outline& outline) {
  LayerSizes& layer = outline.layer();
  const int width = outline.model.width;
  layer.latent = true;
  layer.heads = outline.size("num_attention_heads");
  layer.kv_heads = 1;
  layer.key_width = layer.value_width = outline.size("head_dim");
  layer.window = outline.size("sliding_window");
  layer.query_rank = outline.size("q_lora_rank");
  layer.compression = compression_of(outline);

  const Checked queries = Checked(layer.heads) * layer.key_width;
  const int groups = outline.size("o_groups");
  const Checked grouped = Checked(groups) * outline.size("o_lora_rank");
  outline.linear("attn.wq_a", layer.query_rank, width);
  outline.linear("attn.wq_b", queries, layer.query_rank);
  outline.linear("attn.wkv", layer.key_width, width);
  outline.linear("attn.wo_a", grouped, queries.value / groups);
  outline.linear("attn.wo_b", width, grouped);
  outline.vector("attn.norm", layer.query_rank + layer.key_width + layer.heads);
  if (layer.compression > 0) add_compressor(outline, "attn.compressor", layer.key_width);
  if (layer.compression == kSparseCompression) {
    const Checked heads = outline.size("index_n_heads");
    layer.indexer_width = outline.size("index_head_dim");
    add_compressor(outline, "attn.indexer.compressor", layer.indexer_width);
    outline.linear("attn.indexer.wq_b", heads * layer.indexer_width, layer.query_rank);
    outline.linear("attn.indexer.weights_proj", heads, width);
  }
  const Checked streams = outline.size("hc_mult");
  outline.vector("hyper_connections", (streams + 2) * streams * (streams * width + 1) + 3, 2);
  outline.norms(2);
  add_network_or_experts(outline);
}

/// transformers 5 saves Gemma 4's wider global heads as overrides by layer number.
void read_gemma4_global_heads(Outline& outline) {
  LayerSizes& layer = outline.layer();
  if (const std::optional<ModelConfig> overrides = outline.section("per_layer_config")) {
    for (const std::string& key : overrides->keys()) {
      int number = -1;
      std::from_chars(key.data(), key.data() + key.size(), number);
      const std::optional<ModelConfig> own = number == outline.index() ? overrides->section(key) : std::nullopt;
      if (!own) continue;
      layer.key_width = own->size({"head_dim"}, layer.key_width);
      layer.kv_heads = own->size({"num_key_value_heads"}, layer.kv_heads);
    }
  } else if (layer.window == 0) {
    layer.key_width = outline.size("global_head_dim");
    if (outline.flag("attention_k_eq_v")) {
      layer.kv_heads = outline.settings.size({"num_global_key_value_heads"}, layer.kv_heads);
    }
  }
  layer.value_width = layer.key_width;
}

void add_gemma4_layer(Outline& outline) {
  LayerSizes& layer = outline.layer();
  const int width = outline.model.width;
  read_heads(outline);
  if (outline.index() == outline.layer_count() - 1) layer.window = 0;
  read_gemma4_global_heads(outline);
  layer.shares_kv = outline.index() >= outline.layer_count() - outline.count("num_kv_shared_layers");
  add_attention(outline, "self_attn", layer.window > 0 || !outline.flag("attention_k_eq_v"));
  const bool is_wide = layer.shares_kv && outline.flag("use_double_wide_mlp");
  add_network(outline, "mlp", outline.size("intermediate_size") * (is_wide ? 2 : 1));
  outline.norms(4);
  if (const int input = outline.count("hidden_size_per_layer_input"); input > 0) {
    outline.linear("per_layer_input_gate", input, width);
    outline.linear("per_layer_projection", width, input);
    outline.norms(1);
  }
  if (!outline.flag("enable_moe_block")) return;
  add_experts(outline, "moe", outline.size(outline.spelling({"expert_intermediate_size", "moe_intermediate_size"})));
  outline.vector("router.scales", width + layer.experts);
  outline.norms(3);
}

void add_falcon_layer(Outline& outline) {
  LayerSizes& layer = outline.layer();
  const Checked width = outline.model.width;
  const bool is_new = outline.flag("new_decoder_architecture");
  const bool bias = outline.flag("bias");
  read_heads(outline);
  layer.kv_heads = outline.flag("multi_query") ? 1 : layer.heads;
  if (is_new)
    layer.kv_heads = outline.settings.size({outline.spelling({"num_key_value_heads", "num_kv_heads"})}, layer.heads);
  layer.ffn_width = outline.settings.size({"ffn_hidden_size"}, 4 * outline.model.width);
  outline.linear("self_attention.query_key_value", width + layer.cached_width(), width, bias);
  outline.linear("self_attention.dense", width, width, bias);
  outline.linear("mlp.dense_h_to_4h", layer.ffn_width, width, bias);
  outline.linear("mlp.dense_4h_to_h", width, layer.ffn_width, bias);
  outline.norms(outline.flag("parallel_attn") ? outline.count("num_ln_in_parallel_attn", is_new ? 2 : 1) : 2);
}

void add_gpt2_layer(Outline& outline) {
  const Checked width = outline.model.width;
  read_heads(outline);
  const int hidden = outline.layer().ffn_width = outline.settings.size({"n_inner"}, 4 * outline.model.width);
  outline.linear("attn.c_attn", width * 3, width, true);
  outline.linear("attn.c_proj", width, width, true);
  outline.linear("mlp.c_fc", hidden, width, true);
  outline.linear("mlp.c_proj", width, hidden, true);
  outline.norms(2);
}

/// Llama 4 attends within chunks in the layers that rotate. Despite its name, `no_rope_layers` has a 1 for those.
void add_llama4_layer(Outline& outline) {
  LayerSizes& layer = outline.layer();
  read_heads(outline);
  const std::vector<int> rotates = outline.list("no_rope_layers");
  const int index = outline.index();
  const bool by_period = (index + 1) % outline.size("no_rope_layer_interval") != 0;
  if (outline.kind_in("layer_types").empty() && (index < std::ssize(rotates) ? rotates[index] != 0 : by_period)) {
    layer.window = outline.count("attention_chunk_size");
    layer.chunked = layer.window > 0;
  }
  add_attention(outline);
  add_network_or_experts(outline);
  outline.norms(2);
}

/// Empty if the layer lacks the block, or has one square matrix in its place.
std::optional<ModelConfig> searched_block(Outline& outline, std::string_view name) {
  const std::optional<ModelConfig> layer = outline.settings.section_at("block_configs", outline.index());
  std::optional<ModelConfig> block = layer ? layer->section(name) : std::nullopt;
  if (!block) outline.settings.reject({"block_configs"}, "does not describe every layer");
  if (block->flag({"no_op"}).value_or(false)) return {};
  outline.norms(1);
  if (!block->flag({"replace_with_linear"}).value_or(false)) return block;
  outline.linear(std::string(name) + ".linear", outline.model.width, outline.model.width);
  return {};
}

void add_nemotron_nas_layer(Outline& outline) {
  if (const std::optional<ModelConfig> attention = searched_block(outline, "attention")) {
    read_heads(outline);
    outline.layer().kv_heads = std::max(outline.layer().heads / attention->size({"n_heads_in_group"}), 1);
    outline.layer().window = attention->count({"window_length"}).value_or(0);
    add_attention(outline);
  }
  if (const std::optional<ModelConfig> network = searched_block(outline, "ffn")) {
    const double hidden = 2 * network->positive({"ffn_mult"}) * outline.model.width / 3;
    if (hidden > ModelConfig::kLargestCount) network->reject({"ffn_mult"}, "is too large");
    add_network(outline, "mlp", static_cast<int>(round_up(static_cast<uint64_t>(hidden), 256)));
  }
}

}  // namespace

void outline_ordinary(Outline& outline) {
  outline.add_layers([](Outline& each) {
    read_heads(each);
    add_attention(each);
    add_network_or_experts(each);
    each.norms(each.traits.norms);
  });
}

void outline_deepseek(Outline& outline) {
  outline.add_layers([](Outline& each) {
    add_latent_attention(each);
    add_network_or_experts(each);
    each.norms(2);
  });
}

void outline_deepseek4(Outline& outline) {
  outline.add_layers(add_deepseek4_layer);
  const Checked streams = outline.size("hc_mult");
  outline.vector("hc_head", streams * (streams * outline.model.width + 1) + 1);
}

void outline_falcon(Outline& outline) { outline.add_layers(add_falcon_layer); }

void outline_gemma4(Outline& outline) {
  outline.add_layers(add_gemma4_layer);
  const int input = outline.count("hidden_size_per_layer_input");
  if (input == 0) return;
  const Checked inputs = Checked(input) * outline.layer_count();
  outline.linear("model.embed_tokens_per_layer", outline.size("vocab_size_per_layer_input"), inputs);
  outline.linear("model.per_layer_model_projection", inputs, outline.model.width);
  outline.vector("model.per_layer_projection_norm", input);
}

void outline_gpt2(Outline& outline) {
  outline.add_layers(add_gpt2_layer);
  outline.vector("wpe", Checked(outline.model.trained_context) * outline.model.width);
}

void outline_gpt_oss(Outline& outline) {
  outline.add_layers([](Outline& each) {
    read_heads(each);
    add_attention(each);
    each.vector("self_attn.sinks", each.layer().heads);
    add_network_or_experts(each);
    each.norms(2);
  });
}

void outline_llama4(Outline& outline) { outline.add_layers(add_llama4_layer); }

void outline_nemotron_nas(Outline& outline) { outline.add_layers(add_nemotron_nas_layer); }

}  // namespace plimsoll::sizing
