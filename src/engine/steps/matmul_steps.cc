// The steps that multiply by weights. A task is one panel for all the rows of the batch.

#include <array>
#include <cstring>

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
    if (!step.accumulate) return linears[which].compute(panel, thread, out, out_stride);
    float* tile = pass.thread_scratch(thread);
    linears[which].compute(panel, thread, tile, kPanelRows);
    pass.kernels.add_rows(tile, kPanelRows, pass.rows, kPanelRows, out, out_stride);
  });
}

void execute(const ExpandStep& step, Pass& pass) {
  static_assert(kPanelRows == ActivationBlock::kValues, "a panel's results make one block");
  const FeedForward& network = step.network;
  const BoundLinear activated(pass, network.gate ? network.gate : network.up, step.input);
  const BoundLinear factor(pass, network.gate ? network.up : Linear{}, step.input);
  pass.pool.for_each(activated.panels(), activated.grain(), [&](int panel, int thread) {
    float* values = pass.thread_scratch(thread);
    float* factors = network.gate ? values + pass.program.tile_bytes() / sizeof(float) : nullptr;
    activated.compute(panel, thread, values, kPanelRows);
    if (factors != nullptr) factor.compute(panel, thread, factors, kPanelRows);
    pass.kernels.activate(network.activation, values, factors, pass.rows * kPanelRows);
    for (int row = 0; row < pass.rows; ++row, values += kPanelRows) {
      if (step.out.blocks) {
        pass.kernels.quantize(values, 1, pass.row<ActivationBlock>(step.out.blocks, row) + panel);
      } else {
        std::memcpy(pass.row(step.out.floats, row) + panel * kPanelRows, values, sizeof(float) * kPanelRows);
      }
    }
  });
}

}  // namespace plimsoll
