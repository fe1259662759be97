#include "program/lowering.h"

#include "base/arithmetic.h"
#include "kernels/kernel_set.h"

namespace plimsoll {

Lowering::Lowering(std::shared_ptr<const ModelSpec> spec, const RunConfig& config) : program_{std::move(spec), config} {
  for (const Weight& weight : program_.spec->weights) {
    if (weight.form != Weight::Form::kMatrix) continue;
    need_thread_bytes(2 * program_.tile_bytes() + panel_scratch_bytes(weight.shape.type, weight.shape.columns));
    need_thread_bytes(weight.staging_bytes());  // Loading borrows the same bytes.
  }
}

Buffer Lowering::allocate(int64_t width, uint64_t stride, uint64_t rows) {
  if (width > std::numeric_limits<int>::max() / 8) fail_size_overflow();
  const Buffer buffer{top_, stride, static_cast<int>(width)};
  top_ = round_up(checked_add(top_, checked_mul(stride, rows)), 64);
  scratch_bytes_ = std::max(scratch_bytes_, top_);
  return buffer;
}

Buffer Lowering::floats(int64_t width, int rows_for_each) {
  // Room for a whole last panel, and one more cache line so that the rows of a tile fall in different cache sets.
  return allocate(width, (round_up(width, kPanelRows) + 16) * sizeof(float), checked_mul(rows(), rows_for_each));
}

Buffer Lowering::array(int64_t items) { return allocate(items, items * sizeof(int32_t), 1); }

Operand Lowering::operand_for(const std::vector<Linear>& products, int width, int rows_for_each) {
  Operand operand;
  for (const Linear& product : products) {
    if (!product) continue;
    if (!takes_quantized_input(shape(product).type)) {
      if (!operand.floats) operand.floats = floats(width, rows_for_each);
    } else if (!operand.blocks) {
      operand.blocks = allocate(width, width / ActivationBlock::kValues * sizeof(ActivationBlock),
                                checked_mul(rows(), rows_for_each));
    }
  }
  return operand;
}

Operand Lowering::prepare(const Buffer& input, const Norm& norm, const std::vector<Linear>& products) {
  const uint64_t top = top_;
  Operand operand = operand_for(products, input.width);
  if (!norm && !operand.blocks) {
    top_ = top;
    return {input};
  }
  if (!norm) operand.floats = input;
  need_thread_bytes(sizeof(float) * input.width);  // A normalised row that only the blocks keep.
  add(PrepareStep{input, norm, operand}, Bucket::kOther);
  return operand;
}

void Lowering::project(const Operand& input, std::vector<ProjectStep::Product> products, Bucket bucket,
                       bool accumulate) {
  std::erase_if(products, [](const ProjectStep::Product& product) { return !product.linear; });
  if (!products.empty()) add(ProjectStep{input, std::move(products), accumulate}, bucket);
}

void Lowering::project(const Buffer& input, const Norm& norm, const std::vector<ProjectStep::Product>& products,
                       Bucket bucket, bool accumulate) {
  const Scope scope(*this);
  std::vector<Linear> linears(products.size());
  std::ranges::transform(products, linears.begin(), &ProjectStep::Product::linear);
  project(prepare(input, norm, linears), products, bucket, accumulate);
}

void Lowering::combine(const CombineStep& step, Bucket bucket) {
  need_thread_bytes(2 * sizeof(float) * round_up(step.piece(), kPanelRows));
  add(step, bucket);
}

void Lowering::add(decltype(Step::operation) operation, Bucket bucket) {
  program_.steps.push_back({std::move(operation), bucket, logit_rows_only_, layer_});
}

void Lowering::keep_logit_rows(std::vector<Buffer> buffers) {
  logit_rows_only_ = true;
  add(KeepLogitRowsStep{std::move(buffers)}, Bucket::kOther);
}

Program Lowering::finish(const Buffer& logits) && {
  program_.logits = logits;
  program_.layout = lay_out(spec(), program_.config, program_.steps, scratch_bytes_, thread_bytes_);
  return std::move(program_);
}

}  // namespace plimsoll
