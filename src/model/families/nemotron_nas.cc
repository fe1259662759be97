// Nemotron-NAS, which can only be sized: Llama, with the blocks of each layer narrowed or removed by a search.

#include <algorithm>

#include "base/arithmetic.h"
#include "model/families/decoder.h"
#include "model/families/registry.h"

namespace plimsoll {
namespace {

/// Empty if the layer lacks the block, or has one square matrix in its place.
std::optional<ModelConfig> searched_block(const ModelConfig& config, const Decoder& decoder, int index,
                                          std::string_view name) {
  const std::optional<ModelConfig> layer = config.section_at("block_configs", index);
  std::optional<ModelConfig> block = layer ? layer->section(name) : std::nullopt;
  if (!block) config.reject({"block_configs"}, "does not describe every layer");
  if (block->flag({"no_op"}).value_or(false)) return {};
  const TensorScope scope = decoder.layer(index).in({name});
  decoder.norm(scope, {".norm"});
  if (!block->flag({"replace_with_linear"}).value_or(false)) return block;
  scope.linear({".linear"}, decoder.width, decoder.width);
  return {};
}

void describe_nemotron_nas(SpecBuilder& builder) {
  const Decoder decoder(builder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    std::vector<Block>& blocks = builder.spec.layers.emplace_back().blocks;
    if (const std::optional<ModelConfig> attention = searched_block(builder.config, decoder, i, "attention")) {
      const AttentionOptions options{.window = attention->count({"window_length"}).value_or(0),
                                     .kv_heads = std::max(decoder.heads / attention->size({"n_heads_in_group"}), 1)};
      blocks.push_back({.operation = decoder.attention(decoder.layer(i), options)});
    }
    if (const std::optional<ModelConfig> network = searched_block(builder.config, decoder, i, "ffn")) {
      const double hidden = 2 * network->positive({"ffn_mult"}) * decoder.width / 3;
      if (hidden > ModelConfig::kLargestCount) network->reject({"ffn_mult"}, "is too large");
      const auto rounded = static_cast<int>(round_up(static_cast<uint64_t>(hidden), 256));
      blocks.push_back({.operation = decoder.feed_forward(decoder.layer(i), rounded)});
    }
  }
}

}  // namespace

std::vector<Family> nemotron_nas_families() {
  return {{.model_types = {"nemotron-nas"}, .describe = describe_nemotron_nas}};
}

}  // namespace plimsoll
