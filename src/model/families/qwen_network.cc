#include "model/families/qwen_network.h"

#include <algorithm>

namespace plimsoll {
namespace {

constexpr Name kRouter{"mlp.gate", "ffn_gate_inp"};

bool is_sparse(const ModelConfig& settings, const TensorScope& scope, int index) {
  if (settings.is_gguf()) return !scope.has({"", "ffn_up.weight"});
  const std::vector<int> dense = settings.counts({"mlp_only_layers"});
  return std::ranges::count(dense, index) == 0 && (index + 1) % settings.size({"decoder_sparse_step"}, 1) == 0;
}

Routing routing_of(const ModelConfig& settings, bool normalizes_by_default) {
  const std::string_view count = settings.count({"num_local_experts"}) ? "num_local_experts" : "num_experts";
  Routing routing = read_routing(settings, {count, "expert_count"});
  routing.normalize = settings.is_gguf() || settings.flag({"norm_topk_prob"}).value_or(normalizes_by_default);
  return routing;
}

int expert_width(const ModelConfig& settings, const Routing& routing) {
  constexpr Name kWidth{"moe_intermediate_size", "expert_feed_forward_length"};
  if (!settings.is_gguf() || settings.mentions(kWidth)) return settings.size(kWidth);
  return settings.size(kWidth, settings.size({"", "feed_forward_length"}) / routing.used);
}

void add_shared_expert(const ModelConfig& settings, const Decoder& decoder, const TensorScope& scope,
                       Experts& experts) {
  // Without the setting, the width is the dense network's.
  const int hidden =
      settings.count({"shared_expert_intermediate_size", "expert_shared_feed_forward_length"}).value_or(0);
  experts.shared = decoder.feed_forward(
      scope.in({"mlp.shared_expert."}), hidden,
      {{"gate_proj", "ffn_gate_shexp"}, {"up_proj", "ffn_up_shexp"}, {"down_proj", "ffn_down_shexp"}});
  experts.shared_gate = scope.linear({"mlp.shared_expert_gate", "ffn_gate_inp_shexp"}, 1, decoder.width);
}

}  // namespace

decltype(Block::operation) qwen_network(const ModelConfig& settings, const Decoder& decoder, int index,
                                        const QwenNetworkOptions& options) {
  const TensorScope scope = decoder.layer(index);
  if (!options.has_experts || !is_sparse(settings, scope, index)) return decoder.feed_forward(scope);
  Experts experts{.routing = routing_of(settings, options.normalizes_by_default)};
  const int count = experts.routing.experts;
  experts.router = scope.linear(kRouter, count, decoder.width);
  experts.routed = decoder.routed_experts(scope, "mlp.experts.", count, expert_width(settings, experts.routing));
  if (options.has_shared_expert) add_shared_expert(settings, decoder, scope, experts);
  return experts;
}

}  // namespace plimsoll
