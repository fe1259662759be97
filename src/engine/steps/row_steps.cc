// The steps that work on each token's row by itself.

#include <cmath>
#include <cstring>

#include "engine/steps/pass.h"

namespace plimsoll {

void execute(const EmbedStep& step, Pass& pass) {
  const std::vector<Weight>& weights = pass.spec().weights;
  const std::byte* tokens = pass.weights.acquire(step.tokens);
  const std::byte* positions = step.positions == kNoWeight ? nullptr : pass.weights.acquire(step.positions);
  pass.for_rows(step.out.width, [&](int row, int thread) {
    float* out = pass.row(step.out, row);
    read_packed_row(weights[step.tokens].shape, tokens, pass.batch.tokens[row], out);
    if (positions == nullptr) return;
    float* position = pass.thread_scratch(thread);
    read_packed_row(weights[step.positions].shape, positions, pass.locate(row).position, position);
    pass.kernels.add_rows(position, 0, 1, step.out.width, out, 0);
  });
}

void execute(const AnglesStep& step, Pass& pass) {
  const Rope& rope = pass.spec().ropes[step.rope];
  const float* divisors = pass.vector(rope.divisors);
  const int pairs = step.out.width / 2;
  pass.for_rows(step.out.width, [&](int row, int /*thread*/) {
    float* out = pass.row(step.out, row);
    const auto position = static_cast<float>(pass.locate(row).position);
    for (int i = 0; i < pairs; ++i) {
      const float angle = position * (divisors == nullptr ? rope.frequencies[i] : rope.frequencies[i] / divisors[i]);
      out[i] = rope.magnitude * std::cos(angle);
      out[pairs + i] = rope.magnitude * std::sin(angle);
    }
  });
}

void execute(const PrepareStep& step, Pass& pass) {
  const BoundNorm norm(pass, step.norm);
  const int width = step.input.width;
  pass.for_rows(width, [&](int row, int thread) {
    float* floats = step.out.floats ? pass.row(step.out.floats, row) : pass.thread_scratch(thread);
    norm.apply(pass.row(step.input, row), width, floats);
    if (step.out.blocks) {
      pass.kernels.quantize(floats, width / ActivationBlock::kValues, pass.row<ActivationBlock>(step.out.blocks, row));
    }
  });
}

void execute(const KeepLogitRowsStep& step, Pass& pass) {
  int kept = 0;
  int end = 0;
  for (const Span& span : pass.batch.spans) {
    end += span.tokens;
    std::memmove(pass.row(step.rows, kept), pass.row(step.rows, end - span.logit_rows),
                 span.logit_rows * step.rows.stride);
    kept += span.logit_rows;
  }
  pass.rows = kept;
}

}  // namespace plimsoll
