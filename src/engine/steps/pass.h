#pragma once

#include <algorithm>

#include "engine/state_store.h"
#include "os/thread_pool.h"
#include "program/batch.h"
#include "program/program.h"

namespace plimsoll {

class WeightStream;

/// What the steps of one forward pass work with.
struct Pass {
  const Program& program;
  const KernelSet& kernels;
  os::ThreadPool& pool;
  WeightStream* stream;  ///< Null if every weight is resident.
  StateStore& state;
  std::byte* arena;
  std::span<const Token> tokens;
  std::span<Span> spans;  ///< A KeepLogitRowsStep cuts these two down to the rows that need logits.
  int rows;

  const ModelSpec& spec() const { return *program.spec; }

  template <class Value = float>
  Value* row(const Buffer& buffer, int index) const {
    return reinterpret_cast<Value*>(arena + program.layout.scratch.offset + buffer.offset + index * buffer.stride);
  }

  template <class Value = float>
  Value* thread_scratch(int thread) const {
    return reinterpret_cast<Value*>(arena + program.layout.thread_scratch.offset +
                                    thread * program.layout.thread_bytes);
  }

  const WeightPlace& place(WeightId id) const { return program.layout.placement.places[id]; }
  /// The start of what memory holds of a weight.
  std::byte* held(WeightId id) const { return arena + program.layout.weights.offset + place(id).offset; }

  /// Null for kNoWeight.
  const float* vector(WeightId id) const {
    return id == kNoWeight ? nullptr : reinterpret_cast<const float*>(held(id));
  }

  /// Calls body(row, thread), on other threads too only if there is enough work to pay for that.
  template <class Body>
  void for_rows(int width, const Body& body) const {
    constexpr int kValuesWorthSharing = 8192;
    pool.for_each(rows, std::max(1, kValuesWorthSharing / std::max(1, width)), body);
  }

  /// A row's place in its sequence, as a span of one token.
  Span locate(int index) const {
    const Span* span = spans.data();
    for (; index >= span->tokens; ++span) index -= span->tokens;
    return {span->sequence, span->position + index, 1};
  }
};

/// A Norm with its weights at hand, for any thread to apply.
class BoundNorm {
 public:
  BoundNorm(const Pass& pass, const Norm& norm)
      : kernels_(pass.kernels),
        norm_(norm),
        weight_(pass.vector(norm.weight)),
        bias_(pass.vector(norm.bias)),
        weight_count_(weight_ == nullptr ? 1 : pass.spec().weights[norm.weight].shape.columns) {}

  /// `values` start at `column` of their row, and `out` may be `values`. Without a norm it does nothing.
  void apply(const float* values, int count, float* out, int column = 0) const {
    if (!norm_) return;
    const auto kernel = norm_.kind == Norm::Kind::kRms ? kernels_.rms_norm : kernels_.layer_norm;
    const int group = norm_.group > 0 ? norm_.group : count;
    for (int first = 0; first < count; first += group) {
      const int offset = (column + first) % weight_count_;
      kernel(values + first, weight_ == nullptr ? nullptr : weight_ + offset, group, norm_.epsilon, out + first);
      if (bias_ != nullptr) kernels_.add_rows(bias_ + offset, 0, 1, group, out + first, 0);
    }
  }

 private:
  const KernelSet& kernels_;
  const Norm& norm_;
  const float* weight_;
  const float* bias_;
  int weight_count_;
};

void execute(const EmbedStep& step, Pass& pass);
void execute(const AnglesStep& step, Pass& pass);
void execute(const PrepareStep& step, Pass& pass);
void execute(const CombineStep& step, Pass& pass);
void execute(const KeepLogitRowsStep& step, Pass& pass);
void execute(const ProjectStep& step, Pass& pass);
void execute(const HeadProjectStep& step, Pass& pass);
void execute(const ExpandStep& step, Pass& pass);
void execute(const RememberStep& step, Pass& pass);
void execute(const AttendStep& step, Pass& pass);
void execute(const ConvolveStep& step, Pass& pass);
void execute(const RecurStep& step, Pass& pass);
void execute(const RouteStep& step, Pass& pass);
void execute(const ExpertsExpandStep& step, Pass& pass);
void execute(const ExpertsReduceStep& step, Pass& pass);

}  // namespace plimsoll
