// From a ModelSpec's blocks to steps.

#include "kernels/kernel_set.h"
#include "program/lowering.h"

namespace plimsoll {
namespace {

/// The buffers that last for the whole pass.
struct Stream {
  Buffer residual;
  std::vector<Buffer> angles;  ///< By rope.
};

void lower_block(Lowering& to, const Stream& stream, const Norm& norm, const Attention& attention) {
  const StateSpec& state = to.spec().states[attention.state];
  const Buffer queries = to.floats(attention.heads * state.key_width);
  {
    const Lowering::Scope scope(to);
    const Buffer keys = to.floats(state.heads * state.key_width);
    const Buffer values = to.floats(state.heads * state.value_width);
    const Operand input = to.prepare(stream.residual, norm, {attention.query, attention.key, attention.value});
    to.add(ProjectStep{input, {{attention.query, queries}, {attention.key, keys}, {attention.value, values}}},
           Bucket::kGemmAttention);
    const Buffer angles = attention.rope == kNone ? Buffer{} : stream.angles[attention.rope];
    to.add(RememberStep{attention, queries, keys, values, angles}, Bucket::kAttention);
  }
  const Buffer mixed = to.floats(attention.heads * state.value_width);
  to.need_thread_bytes(attention_scratch_bytes(state.key_width, state.value_width));
  to.add(AttendStep{attention, queries, mixed}, Bucket::kAttention);
  const Operand input = to.prepare(mixed, {}, {attention.output});
  to.add(ProjectStep{input, {{attention.output, stream.residual}}, true}, Bucket::kGemmAttention);
}

void lower_block(Lowering& to, const Stream& stream, const Norm& norm, const FeedForward& network) {
  const Operand input = to.prepare(stream.residual, norm, {network.gate, network.up});
  const Operand hidden = to.operand_for({network.down});
  to.add(ExpandStep{input, network, hidden}, Bucket::kGemmFfn);
  to.add(ProjectStep{hidden, {{network.down, stream.residual}}, true}, Bucket::kGemmFfn);
}

/// After this block no token affects another, so the rows that need no logits can be dropped.
const Block* last_mixing_block(const ModelSpec& spec) {
  const Block* last = &spec.layers.front().blocks.front();
  for (const Layer& layer : spec.layers) {
    for (const Block& block : layer.blocks) {
      if (!std::holds_alternative<FeedForward>(block.operation)) last = &block;
    }
  }
  return last;
}

}  // namespace

Program lower(std::shared_ptr<const ModelSpec> model, const Choices& choices) {
  Lowering to(std::move(model), choices);
  const ModelSpec& spec = to.spec();

  Stream stream{to.floats(spec.width)};
  to.need_thread_bytes(sizeof(float) * spec.width);
  to.add(EmbedStep{spec.embedding, spec.position_embedding, stream.residual}, Bucket::kOther);
  for (int rope = 0; rope < std::ssize(spec.ropes); ++rope) {
    stream.angles.push_back(to.floats(2 * static_cast<int>(spec.ropes[rope].frequencies.size())));
    to.add(AnglesStep{rope, stream.angles.back()}, Bucket::kOther);
  }

  const Block* last_mixer = last_mixing_block(spec);
  for (const Layer& layer : spec.layers) {
    for (const Block& block : layer.blocks) {
      const Lowering::Scope scope(to);
      std::visit([&](const auto& operation) { lower_block(to, stream, block.norm, operation); }, block.operation);
      if (&block == last_mixer) to.keep_logit_rows(stream.residual);
    }
  }

  const Operand input = to.prepare(stream.residual, spec.final_norm, {spec.head});
  const Buffer logits = to.floats(spec.vocabulary);
  to.add(ProjectStep{input, {{spec.head, logits}}}, Bucket::kGemmHead);
  return std::move(to).finish(logits);
}

}  // namespace plimsoll
