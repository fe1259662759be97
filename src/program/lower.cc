// Lowers the frame of a forward pass: the embedding, each block's place in the residual stream, and the head.

#include "program/device_checks.h"
#include "program/drafter_program.h"
#include "program/lowering.h"

namespace plimsoll {
namespace {

bool writes_state(const Block& block) {
  const auto& operation = block.operation;
  if (const auto* attention = std::get_if<Attention>(&operation)) return static_cast<bool>(attention->key);
  return !std::holds_alternative<FeedForward>(operation) && !std::holds_alternative<Experts>(operation) &&
         !std::holds_alternative<LayerInput>(operation);
}

/// After this block no token leaves anything for another, so the rows that need no logits can be dropped.
const Block* last_block_with_state(const ModelSpec& spec) {
  const Block* last = &spec.layers.front().blocks.front();
  for (const Layer& layer : spec.layers) {
    for (const Block& block : layer.blocks) {
      if (writes_state(block)) last = &block;
    }
  }
  return last;
}

void embed(Lowering& to, const EmbedStep& step) { to.add(step, Bucket::kOther); }

void join_hidden_input(Lowering& to, const HiddenInput& input, const Buffer& hidden, const Buffer& residual) {
  const Lowering::Scope scope(to);
  const Buffer both = to.floats(2 * int64_t{residual.width});
  to.elementwise({.input = residual, .norm = input.token_norm, .out = {both.columns(0, residual.width)}});
  to.elementwise({.input = hidden, .norm = input.hidden_norm, .out = {both.columns(residual.width, residual.width)}});
  to.matmul(both, {}, {{input.join, residual}}, Bucket::kGemmFfn);
}

BlockInput lower_inputs(Lowering& to, const Buffer& hidden) {
  const ModelSpec& spec = to.spec();
  to.use_device(to.config().split.embedding);
  BlockInput in{to.floats(spec.width)};
  embed(to, {spec.embedding, spec.embedding_scale, {in.residual}});
  if (spec.position_embedding != kNoWeight) embed(to, {spec.position_embedding, 1, {in.residual, true}, true});
  if (spec.hidden_input) join_hidden_input(to, *spec.hidden_input, hidden, in.residual);

  if (const LayerInputs& inputs = spec.layer_inputs; inputs.table != kNoWeight) {
    in.layer_inputs = to.output_of(inputs.projection);
    to.matmul(in.residual, {}, {{inputs.projection, in.layer_inputs}}, Bucket::kGemmFfn);
    to.elementwise({.input = in.layer_inputs, .norm = inputs.norm, .scale = inputs.scale, .out = {in.layer_inputs}});
    embed(to, {inputs.table, inputs.table_scale * inputs.scale, {in.layer_inputs, true}});
  }
  to.use_device(kHost);  // A GPU's sine need only be accurate within ±π.
  for (int rope = 0; rope < std::ssize(spec.ropes); ++rope) {
    in.rope_tables.push_back(to.floats(2 * std::ssize(spec.ropes[rope].frequencies)));
    to.add(RopeTableStep{rope, in.rope_tables.back()}, Bucket::kOther);
  }
  return in;
}

/// The buffers that last for the whole pass follow it from device to device.
void enter_layer(Lowering& to, BlockInput& in, int layer) {
  const std::vector<int>& devices = to.config().split.layers;
  to.enter_layer(layer);
  to.use_device(devices.empty() ? kHost : devices[layer]);
  in.residual = to.fetch(in.residual);
  in.layer_inputs = to.fetch(in.layer_inputs);
  for (Buffer& table : in.rope_tables) table = to.fetch(table);
}

void lower_residual_block(Lowering& to, BlockInput& in, const Block& block) {
  const Lowering::Scope scope(to);
  const bool adds_directly = !block.output_norm && block.output_scale == 1;
  const Target residual{in.residual, true};
  const Target out = adds_directly ? residual : Target{to.floats(in.residual.width)};
  in.norm = block.norm;
  std::visit([&](const auto& operation) { lower_block(to, in, operation, out); }, block.operation);
  if (!adds_directly)
    to.elementwise({.input = out.buffer, .norm = block.output_norm, .scale = block.output_scale, .out = residual});
}

Buffer lower_head(Lowering& to, const Buffer& residual) {
  const ModelSpec& spec = to.spec();
  to.use_device(to.config().split.head);
  const Buffer logits = to.output_of(spec.head);
  to.matmul(to.fetch(residual), spec.final_norm, {{spec.head, logits}}, Bucket::kGemmHead);
  if (spec.logit_cap > 0) {
    to.elementwise({.scale = spec.logit_cap,
                    .factors = logits,
                    .activation = Activation::kTanh,
                    .factor_scale = spec.logit_scale / spec.logit_cap,
                    .out = {logits}});
  } else if (spec.logit_scale != 1) {
    to.elementwise({.input = logits, .scale = spec.logit_scale, .out = {logits}});
  }
  to.use_device(kHost);
  return to.fetch(logits);
}

}  // namespace

Program lower(std::shared_ptr<const ModelSpec> model, const RunConfig& config,
              const std::shared_ptr<const ModelSpec>& drafter) {
  check_split(*model, config, drafter != nullptr);
  Lowering to(std::move(model), config);
  const bool feeds_drafter = drafter && drafter->hidden_input;
  const Buffer hidden = feeds_drafter || to.spec().hidden_input ? to.floats(to.spec().width) : Buffer{};
  BlockInput in = lower_inputs(to, hidden);
  const Block* last_with_state = feeds_drafter ? nullptr : last_block_with_state(to.spec());
  for (const Layer& layer : to.spec().layers) {
    enter_layer(to, in, static_cast<int>(&layer - to.spec().layers.data()));
    for (const Block& block : layer.blocks) {
      lower_residual_block(to, in, block);
      if (&block != last_with_state) continue;
      std::vector<Buffer> lasting = in.rope_tables;
      lasting.insert(lasting.end(), {in.residual, in.layer_inputs});
      to.keep_logit_rows(std::move(lasting));
    }
    if (layer.scale != kNoWeight)
      to.elementwise({.input = in.residual, .learned_scale = layer.scale, .out = {in.residual}});
  }
  to.enter_layer(Weight::kOutsideLayers);
  if (hidden) to.elementwise({.input = in.residual, .norm = to.spec().final_norm, .out = {hidden}});
  if (feeds_drafter) to.keep_logit_rows({in.residual});
  const Buffer logits = lower_head(to, in.residual);
  Program program = std::move(to).finish(logits);
  check_support(program);
  program.hidden = hidden;
  if (drafter) program.drafter = std::make_shared<const Program>(lower_drafter(drafter, program));
  return program;
}

}  // namespace plimsoll
