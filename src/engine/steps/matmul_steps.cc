// The steps that multiply by weights. A task is one panel for all the rows of the batch.

#include <array>

#include "engine/steps/bound_linear.h"

namespace plimsoll {

void execute(const ProjectStep& step, Pass& pass) {
  std::array<BoundLinear, ProjectStep::kMostProducts> linears;
  int panels = 0;
  for (size_t i = 0; i < step.products.size(); ++i) {
    linears.at(i) = BoundLinear(pass, step.products[i].linear, step.input);
    panels += linears[i].panels();
  }
  pass.pool.for_each(panels, linears[0].grain(), [&](int panel, int thread) {
    size_t which = 0;
    for (; panel >= linears[which].panels(); ++which) panel -= linears[which].panels();
    const Buffer& buffer = step.products[which].out;
    float* out = pass.row(buffer, 0) + panel * kPanelRows;
    const size_t out_stride = buffer.stride / sizeof(float);
    if (!step.accumulate) return linears[which].compute({pass.rows}, panel, thread, out, out_stride);
    float* tile = pass.thread_scratch(thread);
    linears[which].compute({pass.rows}, panel, thread, tile, kPanelRows);
    pass.kernels.add_rows(tile, kPanelRows, pass.rows, kPanelRows, out, out_stride);
  });
}

void execute(const HeadProjectStep& step, Pass& pass) {
  const Weight& weight = pass.spec().weights[step.linear.weight];
  const BoundLinear linear(pass, step.linear, step.input);
  const int leading = step.leading.width / weight.slices;
  pass.pool.for_each(weight.slices * linear.panels(), linear.grain(), [&](int item, int thread) {
    const int head = item / linear.panels();
    const int first = item % linear.panels() * kPanelRows;
    float* tile = pass.thread_scratch(thread);
    linear.compute({.rows = pass.rows, .slice = head, .first_column = head * weight.shape.columns}, first / kPanelRows,
                   thread, tile, kPanelRows);
    for (int row = 0; row < pass.rows; ++row) {
      float* out = pass.row(step.out, row) + head * (leading + weight.shape.rows);
      if (first == 0) std::copy_n(pass.row(step.leading, row) + head * leading, leading, out);
      std::copy_n(tile + row * kPanelRows, std::min(kPanelRows, weight.shape.rows - first), out + leading + first);
    }
  });
}

void execute(const ExpandStep& step, Pass& pass) {
  const BoundExpand expand(pass, step);
  pass.pool.for_each(expand.panels(), expand.grain(),
                     [&](int panel, int thread) { expand.compute({pass.rows}, panel, thread, 0); });
}

}  // namespace plimsoll
