// DeepSeek-V4, which can only be sized: a short window beside compressed rows, and several residual streams.

#include <map>

#include "model/families/deepseek_network.h"
#include "model/families/registry.h"

namespace plimsoll {
namespace {

/// The layers that compress least keep an indexer, and overlap their pooling windows.
constexpr int kSparseCompression = 4;
constexpr int kHeavyCompression = 128;

std::vector<int> compression_by_layer(const ModelConfig& config, const Decoder& decoder) {
  if (!decoder.layer_kind(0)) {
    std::vector<int> ratios = decoder.counts_by_layer({"compress_ratios"});
    if (ratios.empty()) config.reject({"compress_ratios"}, "lacks a layer");
    return ratios;
  }
  const std::optional<ModelConfig> rates = config.section("compress_rates");
  const auto rate = [&](std::string_view kind, int usual) {
    return std::pair(kind, rates ? rates->size({kind}, usual) : usual);
  };
  const std::map<std::string_view, int> by_kind = {{"sliding_attention", 0},
                                                   rate("compressed_sparse_attention", kSparseCompression),
                                                   rate("heavily_compressed_attention", kHeavyCompression)};
  std::vector<int> ratios;
  for (int i = 0; i < decoder.layer_count; ++i) {
    const auto found = by_kind.find(*decoder.layer_kind(i));
    if (found == by_kind.end()) refuse_layer_kind(config, *decoder.layer_kind(i));
    ratios.push_back(found->second);
  }
  return ratios;
}

void add_compressor(const Decoder& decoder, const TensorScope& tensors, int ratio, int head_width) {
  const int rows = head_width * (ratio == kSparseCompression ? 2 : 1);
  tensors.linear({"compressor.wkv"}, rows, decoder.width);
  tensors.linear({"compressor.wgate"}, rows, decoder.width);
  tensors.vector({"compressor.ape"}, checked_width(decoder.builder().config, {"compress_ratios"}, rows, ratio));
  decoder.norm(tensors, {"compressor.norm"}, head_width);
}

LatentAttention compressed_attention(SpecBuilder& builder, const Decoder& decoder, const TensorScope& tensors,
                                     int ratio) {
  const ModelConfig& config = builder.config;
  const int head = decoder.head_width;
  const int rank = config.size({"q_lora_rank"});
  const int groups = config.size({"o_groups"});
  const int grouped = checked_width(config, {"o_groups"}, groups, config.size({"o_lora_rank"}));
  StateSpec cache{.heads = 1,
                  .key_width = head,
                  .value_width = head,
                  .window = config.size({"sliding_window"}),
                  .values_in_keys = true,
                  .compression = ratio};
  const Linear query_down = tensors.linear({"wq_a"}, rank, decoder.width);
  tensors.linear({"wq_b"}, decoder.heads * head, rank);
  tensors.linear({"wkv"}, head, decoder.width);
  tensors.linear({"wo_a"}, grouped, decoder.heads * head / groups);
  tensors.linear({"wo_b"}, decoder.width, grouped);
  decoder.norm(tensors, {"q_norm"}, rank);
  decoder.norm(tensors, {"kv_norm"}, head);
  tensors.vector({"attn_sink"}, decoder.heads);
  if (ratio > 0) add_compressor(decoder, tensors, ratio, head);
  if (ratio == kSparseCompression) {
    const int heads = config.size({"index_n_heads"});
    cache.indexer_width = config.size({"index_head_dim"});
    add_compressor(decoder, tensors.in({"indexer."}), ratio, cache.indexer_width);
    tensors.linear({"indexer.wq_b"}, checked_width(config, {"index_n_heads"}, heads, cache.indexer_width), rank);
    tensors.linear({"indexer.weights_proj"}, heads, decoder.width);
  }
  return {.heads = decoder.heads, .state = builder.add_state(cache), .query_down = query_down};
}

void describe_deepseek4(SpecBuilder& builder) {
  constexpr Name kStreams{"hc_mult"};
  const ModelConfig& config = builder.config;
  const Decoder decoder(builder);
  const std::vector<int> ratios = compression_by_layer(config, decoder);
  const int streams = config.size(kStreams);
  // A hyper-connection is a product, with a bias, of all the streams together, and a few scales.
  const int inputs = checked_width(config, kStreams, streams, decoder.width) + 1;
  const int mixing = checked_width(config, kStreams, checked_width(config, kStreams, streams + 2, streams), inputs) + 3;
  decoder.body().vector({"hc_head"}, streams * inputs + 1);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope layer = decoder.layer(i);
    layer.vector({"hc_attn"}, mixing);
    layer.vector({"hc_ffn"}, mixing);
    const LatentAttention attention = compressed_attention(builder, decoder, layer.in({"attn."}), ratios[i]);
    decoder.add_layer(layer, attention, deepseek_network(config, decoder, i, 1));
  }
}

}  // namespace

std::vector<Family> deepseek4_families() {
  return {
      {.model_types = {"deepseek_v4"}, .describe = describe_deepseek4, .vllm = {"deepseek_v4", "deepseek_v4", true}}};
}

}  // namespace plimsoll
