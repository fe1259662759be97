// DeepSeek-V3 and R1: latent attention, and many small experts. The families that grew from it can only be sized.

#include <cmath>

#include "model/families/deepseek_network.h"
#include "model/families/registry.h"
#include "model/rope.h"
#include "model/sizing/towers.h"

namespace plimsoll {
namespace {

/// The norms inside attention do not follow rms_norm_eps.
constexpr float kLatentEpsilon = 1e-6F;

/// The values in one head's parts, and in the row that all heads share.
struct Widths {
  int plain = 0;
  int rotated = 0;
  int value = 0;
  int latent = 0;
};

Widths read_widths(const ModelConfig& config, int heads) {
  constexpr Name kLatent{"kv_lora_rank", "attention.kv_lora_rank"};
  Widths widths{.rotated = config.size({"qk_rope_head_dim", "rope.dimension_count"}), .latent = config.size(kLatent)};
  if (config.is_gguf()) {
    // Newer files describe the cache under the usual keys, and the heads under their own.
    const bool is_newer = config.mentions({"", "attention.key_length_mla"});
    const Name key{"", is_newer ? "attention.key_length_mla" : "attention.key_length"};
    widths.plain = config.size(key) - widths.rotated;
    widths.value = config.size({"", is_newer ? "attention.value_length_mla" : "attention.value_length"});
    if (widths.plain < 1) config.reject(key, "is no more than its rotated part");
  } else {
    widths.plain = config.size({"qk_nope_head_dim"});
    widths.value = config.size({"v_head_dim"});
  }
  checked_width(config, kLatent, heads, widths.plain + widths.rotated + widths.value + widths.latent);
  return widths;
}

/// Where each rotated value of a head is stored.
RowMap rotated_order(const ModelConfig& config, int rotated) {
  constexpr Name kInterleave{"rope_interleave"};
  const bool interleaves = config.flag(kInterleave).value_or(!config.mentions(kInterleave));
  return interleaves ? separate_pairs(rotated, rotated) : rows_from(0);
}

/// A stored head is its plain values and then its rotated ones.
void bind_queries(const SpecBuilder& builder, const TensorScope& tensors, int inputs, const Widths& widths,
                  LatentAttention& attention) {
  constexpr Name kRank{"q_lora_rank", "attention.q_lora_rank"};
  const ModelConfig& config = builder.config;
  Name name{"q_proj", "attn_q"};
  if (builder.by_config_alone() ? config.count(kRank).value_or(0) > 0
                                : !tensors.has({"q_proj.weight", "attn_q.weight"})) {
    const int rank = config.size(kRank);
    attention.query_down = tensors.linear({"q_a_proj", "attn_q_a"}, rank, inputs, {builder.expects("attention_bias")});
    attention.query_norm = tensors.norm({"q_a_layernorm", "attn_q_a_norm"}, Norm::Kind::kRms, rank, kLatentEpsilon);
    name = {"q_b_proj", "attn_q_b"};
    inputs = rank;
  }
  const int head = widths.plain + widths.rotated;
  const auto part = [&](int first, int count, const RowMap& order) {
    const RowMap rows = [=](int row) { return int64_t{row / count} * head + first + order(row % count); };
    return tensors.linear(name, attention.heads * count, inputs,
                          {.stored_rows = attention.heads * head, .source_row = rows});
  };
  attention.query_plain = part(0, widths.plain, rows_from(0));
  attention.query_rotated = part(widths.plain, widths.rotated, rotated_order(config, widths.rotated));
}

void bind_expansions(const TensorScope& tensors, const Widths& widths, LatentAttention& attention) {
  const int heads = attention.heads;
  if (tensors.has({"", "attn_k_b.weight"})) {
    attention.key_up = tensors.linear({"", "attn_k_b"}, widths.latent, widths.plain, {.slices = heads});
    attention.value_up = tensors.linear({"", "attn_v_b"}, widths.value, widths.latent, {.slices = heads});
    tensors.ignore({"", "attn_kv_b.weight"});
    return;
  }
  // One tensor has each head's key rows and then its value rows. Queries pass through the former backwards.
  constexpr Name kBoth{"kv_b_proj", "attn_kv_b"};
  const int head = widths.plain + widths.value;
  attention.key_up =
      tensors.linear(kBoth, widths.latent, widths.plain, {.transposed = true, .slices = heads, .stored_columns = head});
  attention.value_up = tensors.linear(kBoth, widths.value, widths.latent,
                                      {.stored_rows = head, .source_row = rows_from(widths.plain), .slices = heads});
}

LatentAttention latent_attention(SpecBuilder& builder, const Decoder& decoder, const TensorScope& layer) {
  const ModelConfig& config = builder.config;
  const TensorScope tensors = layer.in({"self_attn."});
  const Widths widths = read_widths(config, decoder.heads);
  const Rope rope = read_rope(config, widths.rotated, "full_attention", 10000, {.mscales_agree = true});
  if (2 * std::ssize(rope.frequencies) != widths.rotated)
    config.refuse_to_run("unsupported_rope", "a partial rotation");

  const int row = widths.rotated + widths.latent;
  LatentAttention attention{
      .heads = decoder.heads,
      .state = builder.add_state({.heads = 1, .key_width = row, .value_width = widths.latent, .values_in_keys = true}),
      .rope = builder.add_rope(rope),
      .scale = static_cast<float>(deepseek_score_factor(config) / std::sqrt(widths.plain + widths.rotated))};
  const bool has_biases = builder.expects("attention_bias");
  bind_queries(builder, tensors, decoder.width, widths, attention);
  const RowMap rotated_first = [widths, order = rotated_order(config, widths.rotated)](int index) {
    return index < widths.rotated ? widths.latent + order(index) : index - widths.rotated;
  };
  attention.key_down = tensors.linear({"kv_a_proj_with_mqa", "attn_kv_a_mqa"}, row, decoder.width,
                                      {.needs_bias = has_biases, .source_row = rotated_first});
  attention.latent_norm =
      tensors.norm({"kv_a_layernorm", "attn_kv_a_norm"}, Norm::Kind::kRms, widths.latent, kLatentEpsilon);
  bind_expansions(tensors, widths, attention);
  attention.output =
      tensors.linear({"o_proj", "attn_output"}, decoder.width, decoder.heads * widths.value, {has_biases});
  tensors.ignore({"rotary_emb.inv_freq"});
  return attention;
}

void describe_deepseek3(SpecBuilder& builder) {
  const ModelConfig& config = builder.config;
  for (const Name name : {Name{"n_group"}, Name{"topk_group"}}) {  // Their absence would not mean one group.
    if (!config.is_gguf() && !config.sizes_only() && !config.mentions(name)) config.reject(name, "is missing");
  }
  const Decoder decoder(builder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope layer = decoder.layer(i);
    const LatentAttention attention = latent_attention(builder, decoder, layer);
    decoder.add_layer(layer, attention, deepseek_network(config, decoder, i, 2.5));
  }
}

/// Sparse attention picks its tokens with an indexer, which a layer may share with an earlier one.
void describe_with_indexers(SpecBuilder& builder) {
  describe_deepseek3(builder);
  const ModelConfig& config = builder.config;
  ModelSpec& spec = builder.spec;
  const int key_width = config.count({"index_head_dim"}).value_or(0);
  const std::vector<std::string> kinds = config.texts({"indexer_types"});
  if (!kinds.empty() && kinds.size() < spec.layers.size())
    config.reject({"indexer_types"}, "does not list every layer");
  for (int i = 0; i < std::ssize(spec.layers) && key_width > 0; ++i) {
    if (!kinds.empty() && kinds[i] == "shared") continue;
    const TensorScope indexer = TensorScope(builder).layer({"model.layers."}, i).in({"self_attn.indexer."});
    const int heads = config.size({"index_n_heads"});
    indexer.linear({"wq_b"}, checked_width(config, {"index_n_heads"}, heads, key_width), config.size({"q_lora_rank"}));
    indexer.linear({"wk"}, key_width, spec.width);
    indexer.linear({"weights_proj"}, heads, spec.width);
    indexer.norm({"k_norm"}, Norm::Kind::kLayer, key_width, kLatentEpsilon);
    spec.states[i].indexer_width = key_width;
  }
}

Checked kimi_tower(const Tower& tower) {
  const auto either = [&](std::string_view older, std::string_view key) {
    return tower.size(tower.config.mentions({older}) ? older : key);
  };
  const Checked width = either("vt_hidden_size", "hidden_size");
  const Checked positions =
      either("init_pos_emb_height", "pos_emb_height") * either("init_pos_emb_width", "pos_emb_width");
  Checked merged = width;
  for (const int side : tower.config.counts({"merge_kernel_size"})) merged = merged * side;
  return with_bias(width, tower.patch_values()) + (positions + 4) * width +
         encoder_layer(width, either("vt_intermediate_size", "intermediate_size")) *
             either("vt_num_hidden_layers", "num_hidden_layers") +
         with_bias(merged + tower.text_width, merged);
}

constexpr std::string_view kDeepseek3Defaults = R"("q_lora_rank": 1536, "first_k_dense_replace": 3)";

}  // namespace

std::vector<Family> deepseek3_families() {
  return {{.name = "deepseek3",
           .model_types = {"deepseek_v3"},
           .gguf_architectures = {"deepseek2"},
           .describe = describe_deepseek3,
           .defaults = kDeepseek3Defaults,
           .runs_draft_layer = true,
           .vllm = {"deepseek_v3"}},
          {.model_types = {"deepseek_v2"},
           .describe = describe_deepseek3,
           .defaults = R"("q_lora_rank": 1536, "n_shared_experts": 2)"},
          {.model_types = {"deepseek_v32"},
           .describe = describe_with_indexers,
           .defaults = kDeepseek3Defaults,
           .vllm = {"deepseek_v32", "deepseek_v3", true}},
          {.model_types = {"glm_moe_dsa"}, .describe = describe_with_indexers, .defaults = kDeepseek3Defaults},
          {.model_types = {"glm4_moe_lite"},
           .describe = describe_deepseek3,
           .defaults = R"("q_lora_rank": 768, "first_k_dense_replace": 1)",
           .vllm = {"glm47", "glm45"}},
          {.model_types = {"kimi_k2"},
           .describe = describe_deepseek3,
           .defaults = kDeepseek3Defaults,
           .multimodal_type = "kimi_k25",
           .tower_parameters = kimi_tower,
           .vllm = {"kimi_k2"}}};
}

}  // namespace plimsoll
