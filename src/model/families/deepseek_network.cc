#include "model/families/deepseek_network.h"

#include "base/fail.h"

namespace plimsoll {
namespace {

constexpr Name kChoiceBias{"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"};

Routing::Score read_score(const ModelConfig& settings, const TensorScope& layer) {
  const std::string function = settings.text({"scoring_func"}).value_or("sigmoid");
  const std::string method = settings.text({"topk_method"}).value_or("noaux_tc");
  if (function != "sigmoid" || method != "noaux_tc") {
    settings.refuse("unsupported_routing", fmt::format("{} routing by {}", printable(method), printable(function)));
  }
  constexpr int kUnstated = 0;
  constexpr int kSoftmax = 1;
  constexpr int kSigmoid = 2;
  int stated = settings.count({"", "expert_gating_func"}).value_or(kUnstated);
  // DeepSeek-V2's files have neither the key nor the bias.
  if (stated == kUnstated) stated = settings.is_gguf() && !layer.has(kChoiceBias) ? kSoftmax : kSigmoid;
  if (stated > kSigmoid) settings.refuse("unsupported_routing", fmt::format("the expert gating function {}", stated));
  return stated == kSoftmax ? Routing::Score::kSoftmax : Routing::Score::kSigmoid;
}

Routing bind_routing(const ModelConfig& settings, const TensorScope& layer, double default_scale) {
  Routing routing = read_routing(settings, {"n_routed_experts", "expert_count"});
  read_expert_groups(settings, routing);
  routing.score = read_score(settings, layer);
  if (routing.groups_used < routing.groups &&
      (routing.score == Routing::Score::kSoftmax || routing.groups == routing.experts)) {
    settings.refuse("unsupported_routing", "groups of experts that are ranked by one score each");
  }
  if (!settings.is_gguf() || layer.has(kChoiceBias)) {
    routing.choice_bias = layer.vector(kChoiceBias, routing.experts, {.is_parameter = false});
  }
  constexpr Name kNormalize{"norm_topk_prob", "expert_weights_norm"};
  routing.normalize = settings.flag(kNormalize).value_or(!settings.is_gguf() && !settings.mentions(kNormalize));
  routing.epsilon = 1e-20F;
  constexpr Name kScale{"routed_scaling_factor", "expert_weights_scale"};
  const bool is_unscaled = settings.is_gguf() && settings.number(kScale).value_or(0) == 0;
  routing.scale = is_unscaled ? 1 : static_cast<float>(settings.positive(kScale, default_scale));
  return routing;
}

}  // namespace

decltype(Block::operation) deepseek_network(const ModelConfig& settings, const Decoder& decoder,
                                            const TensorScope& layer, double default_scale) {
  if (!layer.has({"mlp.gate.weight", "ffn_gate_inp.weight"})) return decoder.feed_forward(layer);

  Experts experts{.routing = bind_routing(settings, layer, default_scale)};
  const int hidden = settings.size({"moe_intermediate_size", "expert_feed_forward_length"});
  experts.router = layer.linear({"mlp.gate", "ffn_gate_inp"}, experts.routing.experts, decoder.width);
  experts.routed = decoder.routed_experts(layer, "mlp.experts.", experts.routing.experts, hidden);
  constexpr Name kShared{"n_shared_experts", "expert_shared_count"};
  if (const int shared = settings.count(kShared).value_or(1); shared > 0) {
    experts.shared = decoder.feed_forward(
        layer.in({"mlp.shared_experts."}), checked_width(settings, kShared, shared, hidden),
        {{"gate_proj", "ffn_gate_shexp"}, {"up_proj", "ffn_up_shexp"}, {"down_proj", "ffn_down_shexp"}});
  }
  return experts;
}

}  // namespace plimsoll
