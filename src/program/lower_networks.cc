// Lowers the blocks that work on each token by itself.

#include "program/lowering.h"

namespace plimsoll {
namespace {

constexpr Bucket kFfnGemm = Bucket::kGemmFfn;

void feed_forward(Lowering& to, const Operand& input, const FeedForward& network, const Target& out) {
  const Lowering::Scope scope(to);
  const Operand hidden = to.operand_for({network.down}, to.shape(network.down).columns);
  to.add(GateUpStep{input, network, hidden}, kFfnGemm);
  to.matmul(hidden, {{network.down, out.buffer}}, kFfnGemm, out.accumulate);
}

/// On the device of the routed experts.
Assignments route(Lowering& to, int device, const Routing& routing, const Buffer& scores) {
  const int home = to.use_device(device);
  const int64_t pairs = int64_t{routing.used} * to.rows();
  const Assignments assignments{routing.experts,
                                routing.used,
                                to.floats(int64_t{2} * routing.used),
                                to.array(routing.experts + 1),
                                to.array(routing.experts + 1),
                                to.array(pairs),
                                to.array(pairs)};
  to.add(RouteStep{routing, to.fetch(scores), assignments}, kFfnGemm);
  to.use_device(home);
  return assignments;
}

/// Devices share only floats, since each has its own form of rounded activations.
Operand experts_input(Lowering& to, int device, const Buffer& floats, const FeedForward& network) {
  const int home = to.use_device(device);
  const Operand input = to.norm_quantize(to.fetch(floats), {}, {network.gate, network.up});
  to.use_device(home);
  return input;
}

void routed_experts(Lowering& to, const Operand& input, const Assignments& assignments, const FeedForward& network,
                    const Target& out) {
  to.produce_on(assignments.chosen.device, out, [&](const Target& target) {
    const Operand hidden = to.operand_for({network.down}, to.shape(network.down).columns, assignments.used);
    to.add(ExpertsGateUpStep{assignments, {input, network, hidden}}, kFfnGemm);
    to.add(ExpertsDownStep{assignments, hidden, network.down, target}, kFfnGemm);
  });
}

/// Lets `produce` write to `out` itself, unless its result first needs a norm or a gate.
template <class Produce>
void finish_into(Lowering& to, const Target& out, const Norm& norm, const Buffer& gate, const Produce& produce) {
  if (!norm && !gate) return produce(out);
  const Lowering::Scope scope(to);
  const Buffer result = to.floats(out.buffer.width);
  produce(Target{result});
  to.elementwise({.input = result, .norm = norm, .factors = gate, .activation = Activation::kSigmoid, .out = out});
}

}  // namespace

void lower_block(Lowering& to, const BlockInput& in, const FeedForward& network, const Target& out) {
  feed_forward(to, to.norm_quantize(in.residual, in.norm, {network.gate, network.up}), network, out);
}

void lower_block(Lowering& to, const BlockInput& in, const Experts& experts, const Target& out) {
  const int device = to.config().split.routed_experts.value_or(to.device());
  const bool is_apart = device != to.device();
  // Every input is taken before anything is added to the residual stream.
  const FeedForward& shared = experts.shared;
  std::vector<Linear> readers = {experts.shared_gate, experts.latent_down};
  if (!experts.latent_down && !is_apart) readers.insert(readers.end(), {experts.routed.gate, experts.routed.up});
  if (!experts.router_norm) readers.push_back(experts.router);
  if (!experts.shared_norm) readers.insert(readers.end(), {shared.gate, shared.up});
  const Operand input = to.norm_quantize(in.residual, in.norm, readers, is_apart);
  const Operand shared_input =
      experts.shared_norm ? to.norm_quantize(in.residual, experts.shared_norm, {shared.gate, shared.up}) : input;

  const Buffer scores = to.output_of(experts.router);
  const Buffer shared_gate = to.output_of(experts.shared_gate);
  const Buffer latent = to.output_of(experts.latent_down);
  if (experts.router_norm) to.matmul(in.residual, experts.router_norm, {{experts.router, scores}}, kFfnGemm);
  to.matmul(input,
            {{experts.router_norm ? Linear{} : experts.router, scores},
             {experts.shared_gate, shared_gate},
             {experts.latent_down, latent}},
            kFfnGemm);
  const Assignments assignments = route(to, device, experts.routing, scores);

  finish_into(to, out, experts.routed_output_norm, {}, [&](const Target& target) {
    if (!latent) {
      const Operand own = is_apart ? experts_input(to, device, input.floats, experts.routed) : input;
      return routed_experts(to, own, assignments, experts.routed, target);
    }
    const Buffer sums = to.floats(latent.width);
    routed_experts(to, experts_input(to, device, latent, experts.routed), assignments, experts.routed, {sums});
    to.matmul(sums, {}, {{experts.latent_up, target.buffer}}, kFfnGemm, target.accumulate);
  });
  if (!shared.up) return;
  finish_into(to, {out.buffer, true}, experts.shared_output_norm, shared_gate,
              [&](const Target& target) { feed_forward(to, shared_input, shared, target); });
}

void lower_block(Lowering& to, const BlockInput& in, const LayerInput& network, const Target& out) {
  const Buffer gates = to.output_of(network.gate);
  to.matmul(in.residual, in.norm, {{network.gate, gates}}, kFfnGemm);
  to.elementwise({.input = in.layer_inputs.columns(network.index * gates.width, gates.width),
                  .factors = gates,
                  .activation = network.activation,
                  .out = {gates}});
  to.matmul(gates, {}, {{network.output, out.buffer}}, kFfnGemm, out.accumulate);
}

}  // namespace plimsoll
