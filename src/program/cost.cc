#include "program/cost.h"

#include <algorithm>

namespace plimsoll {
namespace {

/// The positions that the first `tokens` tokens of a sequence see, added up.
uint64_t positions_seen(uint64_t tokens, uint64_t window) {
  const uint64_t growing = window == 0 ? tokens : std::min(tokens, window);
  return growing * (growing + 1) / 2 + (tokens - growing) * window;
}

struct WorkCounter {
  void operator()(const EmbedStep& step) const { pass_over(kSlowPass * step.out.width); }
  void operator()(const AnglesStep& step) const { pass_over(kSlowPass * step.out.width); }
  void operator()(const PrepareStep& step) const { pass_over(step.input.width); }
  void operator()(const KeepLogitRowsStep& step) const { pass_over(step.rows.width); }
  void operator()(const RememberStep& step) const { pass_over(step.queries.width + 4 * step.keys.width); }

  void operator()(const ProjectStep& step) const {
    for (const ProjectStep::Product& product : step.products) multiply(product.linear);
  }

  void operator()(const ExpandStep& step) const {
    if (step.network.gate) multiply(step.network.gate);
    multiply(step.network.up);
    pass_over(program.spec->weights[step.network.up.weight].shape.rows);
  }

  void operator()(const AttendStep& step) const {
    const StateSpec& state = program.spec->states[step.attention.state];
    const uint64_t widths = state.key_width + state.value_width;
    for (const Span& span : spans) {
      const int end = span.position + span.tokens;
      const uint64_t read = state.window == 0 ? end : std::min(end, state.window + span.tokens - 1);
      const uint64_t seen = positions_seen(end, state.window) - positions_seen(span.position, state.window);
      sink.add({Work::Kind::kAttention, program.choices.kv == KvType::kF32 ? TensorType::F32 : TensorType::F16,
                span.tokens, read * state.heads * widths * program.layout.cache_element_bytes,
                2 * seen * step.attention.heads * widths, state.key_width, step.attention.heads / state.heads});
    }
  }

  void multiply(const Linear& linear) const {
    const MatrixShape& shape = program.spec->weights[linear.weight].shape;
    sink.add(
        {Work::Kind::kMatmul, shape.type, rows, shape.packed_bytes(), uint64_t{2} * rows * shape.rows * shape.columns});
  }

  void pass_over(uint64_t width) const { sink.add({.tokens = rows, .operations = rows * width}); }

  /// Table look-ups and sines are scalar code, which costs about this many vector passes.
  static constexpr uint64_t kSlowPass = 16;

  const Program& program;
  std::span<const Span> spans;
  int rows;
  WorkSink& sink;
};

}  // namespace

void count_work(const Program& program, const Step& step, std::span<const Span> spans, WorkSink& sink) {
  int rows = 0;
  for (const Span& span : spans) rows += step.logit_rows_only ? span.logit_rows : span.tokens;
  if (rows > 0) std::visit(WorkCounter{program, spans, rows, sink}, step.operation);
}

}  // namespace plimsoll
