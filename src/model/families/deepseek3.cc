// DeepSeek-V3 and R1: latent attention, and many small experts.

#include <cmath>

#include "model/families/deepseek_network.h"
#include "model/families/families.h"
#include "model/rope.h"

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

Widths read_widths(const ModelConfig& settings, int heads) {
  constexpr Name kLatent{"kv_lora_rank", "attention.kv_lora_rank"};
  Widths widths{.rotated = settings.size({"qk_rope_head_dim", "rope.dimension_count"}),
                .latent = settings.size(kLatent)};
  if (settings.is_gguf()) {
    // Newer files describe the cache under the usual keys, and the heads under their own.
    const bool is_newer = settings.mentions({"", "attention.key_length_mla"});
    const Name key{"", is_newer ? "attention.key_length_mla" : "attention.key_length"};
    widths.plain = settings.size(key) - widths.rotated;
    widths.value = settings.size({"", is_newer ? "attention.value_length_mla" : "attention.value_length"});
    if (widths.plain < 1) settings.reject(key, "is no more than its rotated part");
  } else {
    widths.plain = settings.size({"qk_nope_head_dim"});
    widths.value = settings.size({"v_head_dim"});
  }
  checked_width(settings, kLatent, heads, widths.plain + widths.rotated + widths.value + widths.latent);
  return widths;
}

/// Where each rotated value of a head is stored.
RowMap rotated_order(const ModelConfig& settings, int rotated) {
  constexpr Name kInterleave{"rope_interleave"};
  const bool interleaves = settings.flag(kInterleave).value_or(!settings.mentions(kInterleave));
  return interleaves ? separate_pairs(rotated, rotated) : rows_from(0);
}

/// A stored head is its plain values and then its rotated ones.
void bind_queries(const ModelConfig& settings, const TensorScope& tensors, int inputs, const Widths& widths,
                  LatentAttention& attention) {
  Name name{"q_proj", "attn_q"};
  if (!tensors.has({"q_proj.weight", "attn_q.weight"})) {
    const int rank = settings.size({"q_lora_rank", "attention.q_lora_rank"});
    attention.query_down = tensors.linear({"q_a_proj", "attn_q_a"}, rank, inputs);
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
  attention.query_rotated = part(widths.plain, widths.rotated, rotated_order(settings, widths.rotated));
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
  const ModelConfig& settings = builder.settings;
  const TensorScope tensors = layer.in({"self_attn."});
  const Widths widths = read_widths(settings, decoder.heads);
  const Rope rope = read_rope(settings, widths.rotated, "full_attention", 10000, {.mscales_agree = true});
  if (2 * std::ssize(rope.frequencies) != widths.rotated) settings.refuse("unsupported_rope", "a partial rotation");

  const int row = widths.rotated + widths.latent;
  LatentAttention attention{
      .heads = decoder.heads,
      .state = builder.add_state({.heads = 1, .key_width = row, .value_width = widths.latent, .values_in_keys = true}),
      .rope = builder.add_rope(rope),
      .scale = static_cast<float>(deepseek_score_factor(settings) / std::sqrt(widths.plain + widths.rotated))};
  bind_queries(settings, tensors, decoder.width, widths, attention);
  const RowMap rotated_first = [widths, order = rotated_order(settings, widths.rotated)](int index) {
    return index < widths.rotated ? widths.latent + order(index) : index - widths.rotated;
  };
  attention.key_down =
      tensors.linear({"kv_a_proj_with_mqa", "attn_kv_a_mqa"}, row, decoder.width, {.source_row = rotated_first});
  attention.latent_norm =
      tensors.norm({"kv_a_layernorm", "attn_kv_a_norm"}, Norm::Kind::kRms, widths.latent, kLatentEpsilon);
  bind_expansions(tensors, widths, attention);
  attention.output = tensors.linear({"o_proj", "attn_output"}, decoder.width, decoder.heads * widths.value);
  tensors.ignore({"rotary_emb.inv_freq"});
  return attention;
}

}  // namespace

void describe_deepseek3(SpecBuilder& builder) {
  const ModelConfig& settings = builder.settings;
  for (const Name name : {Name{"n_group"}, Name{"topk_group"}}) {  // Their absence would not mean one group.
    if (!settings.is_gguf() && !settings.mentions(name)) settings.reject(name, "is missing");
  }
  const Decoder decoder(builder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope layer = decoder.layer(i);
    const LatentAttention attention = latent_attention(builder, decoder, layer);
    decoder.add_layer(layer, attention, deepseek_network(settings, decoder, layer, 2.5));
  }
}

}  // namespace plimsoll
