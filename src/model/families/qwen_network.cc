#include "model/families/qwen_network.h"

#include <algorithm>

namespace plimsoll {
namespace {

bool is_sparse(const ModelConfig& config, const TensorScope& scope, int index) {
  if (config.is_gguf()) return !scope.has({"", "ffn_up.weight"});
  if (!config_gives_experts(config, index)) return false;
  const std::vector<int> dense = config.counts({"mlp_only_layers"});
  return std::ranges::count(dense, index) == 0 && (index + 1) % config.size({"decoder_sparse_step"}, 1) == 0;
}

Routing routing_of(const ModelConfig& config, bool normalizes_by_default) {
  const std::string_view count = config.count({"num_local_experts"}) ? "num_local_experts" : "num_experts";
  Routing routing = read_routing(config, {count, "expert_count"});
  routing.normalize = config.is_gguf() || config.flag({"norm_topk_prob"}).value_or(normalizes_by_default);
  return routing;
}

int expert_width(const ModelConfig& config, const Routing& routing) {
  constexpr Name kWidth{"moe_intermediate_size", "expert_feed_forward_length"};
  if (!config.is_gguf() || config.mentions(kWidth)) return config.size(kWidth);
  return config.size(kWidth, config.size({"", "feed_forward_length"}) / routing.used);
}

void add_shared_expert(const ModelConfig& config, const Decoder& decoder, const TensorScope& scope, Experts& experts) {
  // Without the setting, the width is the dense network's.
  const int hidden = config.count({"shared_expert_intermediate_size", "expert_shared_feed_forward_length"}).value_or(0);
  experts.shared = decoder.feed_forward(scope.in({"mlp.shared_expert."}), hidden, kSharedExpertNames);
  experts.shared_gate = scope.linear({"mlp.shared_expert_gate", "ffn_gate_inp_shexp"}, 1, decoder.width);
}

}  // namespace

Operation qwen_network(const ModelConfig& config, const Decoder& decoder, int index,
                       const QwenNetworkOptions& options) {
  const TensorScope scope = decoder.layer(index);
  if (!options.has_experts || !is_sparse(config, scope, index)) return decoder.feed_forward(scope);
  const Routing routing = routing_of(config, options.normalizes_by_default);
  Experts experts = decoder.experts(scope.in({"mlp."}), routing, expert_width(config, routing));
  if (options.has_shared_expert) add_shared_expert(config, decoder, scope, experts);
  return experts;
}

}  // namespace plimsoll
