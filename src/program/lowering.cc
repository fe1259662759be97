#include "program/lowering.h"

#include "base/arithmetic.h"
#include "kernels/kernel_set.h"

namespace plimsoll {

Lowering::Lowering(std::shared_ptr<const ModelSpec> spec, const Choices& choices) : program_{std::move(spec), choices} {
  for (const Weight& weight : program_.spec->weights) {
    if (weight.form != Weight::Form::kMatrix) continue;
    need_thread_bytes(2 * program_.tile_bytes() + panel_scratch_bytes(weight.shape.type, weight.shape.columns));
    // Loading borrows the same bytes for a panel's stored rows, or for one stored row of a transposed matrix.
    need_thread_bytes(weight.transposed ? stored_bytes(weight.shape.type, weight.shape.rows)
                                        : weight.shape.panel_bytes());
  }
}

Buffer Lowering::allocate(int width, uint64_t stride) {
  const Buffer buffer{top_, stride, width};
  const int rows = logit_rows_only_ ? program_.choices.logit_rows : program_.choices.chunk;
  top_ = round_up(checked_add(top_, checked_mul(stride, rows)), 64);
  scratch_bytes_ = std::max(scratch_bytes_, top_);
  return buffer;
}

Buffer Lowering::floats(int width) {
  // Room for a whole last panel, and one more cache line so that the rows of a tile fall in different cache sets.
  return allocate(width, (round_up(width, kPanelRows) + 16) * sizeof(float));
}

Operand Lowering::operand_for(std::initializer_list<Linear> products) {
  Operand operand;
  for (const Linear& product : products) {
    if (!product) continue;
    const int width = shape(product).columns;
    if (!takes_quantized_input(shape(product).type)) {
      if (!operand.floats) operand.floats = floats(width);
    } else if (!operand.blocks) {
      operand.blocks = allocate(width, width / ActivationBlock::kValues * sizeof(ActivationBlock));
    }
  }
  return operand;
}

Operand Lowering::prepare(const Buffer& input, const Norm& norm, std::initializer_list<Linear> products) {
  const uint64_t top = top_;
  Operand operand = operand_for(products);
  if (!norm && !operand.blocks) {
    top_ = top;
    return {input};
  }
  if (!norm) operand.floats = input;
  need_thread_bytes(sizeof(float) * input.width);  // A normalised row that only the blocks keep.
  add(PrepareStep{input, norm, operand}, Bucket::kOther);
  return operand;
}

void Lowering::add(decltype(Step::operation) operation, Bucket bucket) {
  program_.steps.push_back({std::move(operation), bucket, logit_rows_only_});
}

void Lowering::keep_logit_rows(const Buffer& rows) {
  logit_rows_only_ = true;
  add(KeepLogitRowsStep{rows}, Bucket::kOther);
}

Program Lowering::finish(const Buffer& logits) && {
  program_.logits = logits;
  program_.layout = lay_out(spec(), program_.choices, scratch_bytes_, thread_bytes_);
  return std::move(program_);
}

}  // namespace plimsoll
