// The blocks that work on each token by itself.

#include "program/lowering.h"

namespace plimsoll {
namespace {

constexpr Bucket kFfnGemm = Bucket::kGemmFfn;

void feed_forward(Lowering& to, const Operand& input, const FeedForward& network, const Target& out) {
  const Lowering::Scope scope(to);
  const Operand hidden = to.operand_for({network.down}, to.shape(network.down).columns);
  to.add(ExpandStep{input, network, hidden}, kFfnGemm);
  to.project(hidden, {{network.down, out.buffer}}, kFfnGemm, out.accumulate);
}

Assignments route(Lowering& to, const Routing& routing, const Buffer& scores) {
  const int64_t pairs = int64_t{routing.used} * to.rows();
  const Assignments assignments{routing.experts,
                                routing.used,
                                to.floats(int64_t{2} * routing.used),
                                to.array(routing.experts + 1),
                                to.array(routing.experts + 1),
                                to.array(pairs),
                                to.array(pairs)};
  to.need_thread_bytes(sizeof(float) * (routing.experts + routing.groups));
  to.add(RouteStep{routing, scores, assignments}, kFfnGemm);
  return assignments;
}

void routed_experts(Lowering& to, const Operand& input, const Assignments& assignments, const FeedForward& network,
                    const Target& out) {
  const Lowering::Scope scope(to);
  const Operand hidden = to.operand_for({network.down}, to.shape(network.down).columns, assignments.used);
  to.add(ExpertsExpandStep{assignments, {input, network, hidden}}, kFfnGemm);
  to.add(ExpertsReduceStep{assignments, hidden, network.down, out}, kFfnGemm);
}

/// Lets `produce` write to `out` itself, unless its result first needs a norm or a gate.
template <class Produce>
void finish_into(Lowering& to, const Target& out, const Norm& norm, const Buffer& gate, const Produce& produce) {
  if (!norm && !gate) return produce(out);
  const Lowering::Scope scope(to);
  const Buffer result = to.floats(out.buffer.width);
  produce(Target{result});
  to.combine({.input = result, .norm = norm, .factors = gate, .activation = Activation::kSigmoid, .out = out});
}

}  // namespace

void lower_block(Lowering& to, const BlockInput& in, const FeedForward& network, const Target& out) {
  feed_forward(to, to.prepare(in.residual, in.norm, {network.gate, network.up}), network, out);
}

void lower_block(Lowering& to, const BlockInput& in, const Experts& experts, const Target& out) {
  // Every input is taken before anything is added to the residual stream.
  const FeedForward& shared = experts.shared;
  std::vector<Linear> readers = {experts.shared_gate, experts.latent_down};
  if (!experts.latent_down) readers.insert(readers.end(), {experts.routed.gate, experts.routed.up});
  if (!experts.router_norm) readers.push_back(experts.router);
  if (!experts.shared_norm) readers.insert(readers.end(), {shared.gate, shared.up});
  const Operand input = to.prepare(in.residual, in.norm, readers);
  const Operand shared_input =
      experts.shared_norm ? to.prepare(in.residual, experts.shared_norm, {shared.gate, shared.up}) : input;

  const Buffer scores = to.output_of(experts.router);
  const Buffer shared_gate = to.output_of(experts.shared_gate);
  const Buffer latent = to.output_of(experts.latent_down);
  if (experts.router_norm) to.project(in.residual, experts.router_norm, {{experts.router, scores}}, kFfnGemm);
  to.project(input,
             {{experts.router_norm ? Linear{} : experts.router, scores},
              {experts.shared_gate, shared_gate},
              {experts.latent_down, latent}},
             kFfnGemm);
  const Assignments assignments = route(to, experts.routing, scores);

  finish_into(to, out, experts.routed_output_norm, {}, [&](const Target& target) {
    if (!latent) return routed_experts(to, input, assignments, experts.routed, target);
    const Buffer sums = to.floats(latent.width);
    routed_experts(to, to.prepare(latent, {}, {experts.routed.gate, experts.routed.up}), assignments, experts.routed,
                   {sums});
    to.project(sums, {}, {{experts.latent_up, target.buffer}}, kFfnGemm, target.accumulate);
  });
  if (!shared.up) return;
  finish_into(to, {out.buffer, true}, experts.shared_output_norm, shared_gate,
              [&](const Target& target) { feed_forward(to, shared_input, shared, target); });
}

void lower_block(Lowering& to, const BlockInput& in, const LayerInput& network, const Target& out) {
  const Buffer gates = to.output_of(network.gate);
  to.project(in.residual, in.norm, {{network.gate, gates}}, kFfnGemm);
  to.combine({.input = in.layer_inputs.columns(network.index * gates.width, gates.width),
              .factors = gates,
              .activation = network.activation,
              .out = {gates}});
  to.project(gates, {}, {{network.output, out.buffer}}, kFfnGemm, out.accumulate);
}

}  // namespace plimsoll
