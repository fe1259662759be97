#pragma once

#include <algorithm>

#include "base/thread_pool.h"
#include "engine/state_store.h"
#include "engine/weight_source.h"
#include "program/batch.h"
#include "program/program.h"

namespace plimsoll {

/// What the steps of one forward pass work with.
struct Pass {
  const Program& program;
  const KernelSet& kernels;
  ThreadPool& pool;
  WeightSource& weights;
  StateStore& state;
  std::byte* arena;
  const Batch& batch;
  int rows;  ///< All the batch's tokens, until a KeepLogitRowsStep.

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

  /// Null for kNoWeight.
  const float* vector(WeightId id) const {
    return id == kNoWeight ? nullptr : reinterpret_cast<const float*>(weights.acquire(id));
  }

  /// Calls body(row, thread), on other threads too only if there is enough work to pay for that.
  template <class Body>
  void for_rows(int width, const Body& body) const {
    constexpr int kValuesWorthSharing = 8192;
    pool.for_each(rows, std::max(1, kValuesWorthSharing / std::max(1, width)), body);
  }

  /// A row's place in its sequence, as a span of one token.
  Span locate(int index) const {
    const Span* span = batch.spans.data();
    for (; index >= span->tokens; ++span) index -= span->tokens;
    return {span->sequence, span->position + index, 1};
  }
};

/// A Norm with its weights at hand, for any thread to apply.
class BoundNorm {
 public:
  BoundNorm(const Pass& pass, const Norm& norm)
      : kernels_(pass.kernels), norm_(norm), weight_(pass.vector(norm.weight)), bias_(pass.vector(norm.bias)) {}

  /// `out` may be `values`. Without a norm it does nothing.
  void apply(const float* values, int count, float* out) const {
    if (!norm_) return;
    (norm_.kind == Norm::Kind::kRms ? kernels_.rms_norm : kernels_.layer_norm)(values, weight_, count, norm_.epsilon,
                                                                               out);
    if (bias_ != nullptr) kernels_.add_rows(bias_, 0, 1, count, out, 0);
  }

 private:
  const KernelSet& kernels_;
  const Norm& norm_;
  const float* weight_;
  const float* bias_;
};

void execute(const EmbedStep& step, Pass& pass);
void execute(const AnglesStep& step, Pass& pass);
void execute(const PrepareStep& step, Pass& pass);
void execute(const KeepLogitRowsStep& step, Pass& pass);
void execute(const ProjectStep& step, Pass& pass);
void execute(const ExpandStep& step, Pass& pass);
void execute(const RememberStep& step, Pass& pass);
void execute(const AttendStep& step, Pass& pass);

}  // namespace plimsoll
