// Runs the steps that multiply by weights. A task is one panel for all the rows of the batch.

#include <array>

#include "backends/cpu/steps/bound_linear.h"
#include "backends/cpu/steps/panel_loops.h"

namespace plimsoll {

void execute(const MatmulStep& step, const CpuPass& pass) {
  std::array<BoundLinear, MatmulStep::kMostProducts> linears;
  int panels = 0;
  bool is_resident = true;
  for (size_t i = 0; i < step.products.size(); ++i) {
    linears.at(i) = BoundLinear(pass, step.products[i].linear, step.input);
    panels += linears[i].panels();
    is_resident = is_resident && pass.place(step.products[i].linear.weight).kind == WeightPlace::Kind::kResident;
  }
  const auto multiply = [&](size_t which, int panel, const ReadBuffer* fetched, int thread) {
    const MatmulPart all{.rows = pass.rows, .fetched = fetched};
    const Buffer& buffer = step.products[which].out;
    float* out = pass.row(buffer, 0) + panel * kPanelRows;
    const size_t out_stride = buffer.stride / sizeof(float);
    if (!step.accumulate) return linears[which].compute(all, panel, thread, out, out_stride);
    float* tile = pass.workspace(thread);
    linears[which].compute(all, panel, thread, tile, kPanelRows);
    pass.kernels.add_rows(tile, kPanelRows, pass.rows, kPanelRows, out, out_stride);
  };
  if (is_resident) {
    return pass.pool.for_each(panels, linears[0].grain(), [&](int panel, int thread) {
      size_t which = 0;
      for (; panel >= linears[which].panels(); ++which) panel -= linears[which].panels();
      multiply(which, panel, nullptr, thread);
    });
  }
  for (size_t i = 0; i < step.products.size(); ++i) {
    for_panels(pass, step.products[i].linear.weight, linears[i].panels(), linears[i].grain(),
               [&](int panel, const ReadBuffer* fetched, int thread) { multiply(i, panel, fetched, thread); });
  }
}

void execute(const HeadMatmulStep& step, const CpuPass& pass) {
  const Weight& weight = pass.spec().weights[step.linear.weight];
  const BoundLinear linear(pass, step.linear, step.input);
  const int leading = step.leading.width / weight.slices;
  const int panels = weight.slices * linear.panels();
  for_panels(pass, step.linear.weight, panels, linear.grain(), [&](int item, const ReadBuffer* fetched, int thread) {
    const int head = item / linear.panels();
    const int first = item % linear.panels() * kPanelRows;
    float* tile = pass.workspace(thread);
    linear.compute({.rows = pass.rows, .slice = head, .first_column = head * weight.shape.columns, .fetched = fetched},
                   first / kPanelRows, thread, tile, kPanelRows);
    for (int row = 0; row < pass.rows; ++row) {
      float* out = pass.row(step.out, row) + head * (leading + weight.shape.rows);
      if (first == 0) std::copy_n(pass.row(step.leading, row) + head * leading, leading, out);
      std::copy_n(tile + row * kPanelRows, std::min(kPanelRows, weight.shape.rows - first), out + leading + first);
    }
  });
}

void execute(const GateUpStep& step, const CpuPass& pass) {
  const BoundGateUp gate_up(pass, step);
  const Linear& first = step.network.gate ? step.network.gate : step.network.up;
  for_panels(pass, first.weight, gate_up.panels(), gate_up.grain(),
             [&](int panel, const ReadBuffer* fetched, int thread) {
               gate_up.compute({.rows = pass.rows, .fetched = fetched}, panel, thread, 0);
             });
}

}  // namespace plimsoll
