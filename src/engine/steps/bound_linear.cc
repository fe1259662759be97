#include "engine/steps/bound_linear.h"

#include "kernels/kernel_set.h"

namespace plimsoll {

BoundLinear::BoundLinear(const Pass& pass, const Linear& linear, const Operand& input) : pass_(&pass) {
  if (!linear) return;
  const MatrixShape& shape = pass.spec().weights[linear.weight].shape;
  const Buffer& rows = takes_quantized_input(shape.type) ? input.blocks : input.floats;
  kernel_ = pass.kernels.panel_kernel(shape.type);
  task_ = {pass.weights.acquire(linear.weight), shape.columns, pass.row<std::byte>(rows, 0), rows.stride, pass.rows};
  bias_ = pass.vector(linear.bias);
  panel_bytes_ = shape.panel_bytes();
  panels_ = shape.panels();
  matrix_rows_ = shape.rows;
}

int BoundLinear::grain() const {
  constexpr uint64_t kBytesWorthSharing = 32768;
  return static_cast<int>(std::max<uint64_t>(1, kBytesWorthSharing / (panel_bytes_ * task_.tokens)));
}

void BoundLinear::compute(int panel, int thread, float* out, size_t out_stride) const {
  PanelTask task = task_;
  task.panel += panel * panel_bytes_;
  task.out = out;
  task.out_stride = out_stride;
  task.scratch = pass_->thread_scratch<std::byte>(thread) + 2 * pass_->program.tile_bytes();
  kernel_(task);
  if (bias_ == nullptr) return;
  const int first = panel * kPanelRows;
  pass_->kernels.add_rows(bias_ + first, 0, task.tokens, std::min(kPanelRows, matrix_rows_ - first), out, out_stride);
}

}  // namespace plimsoll
