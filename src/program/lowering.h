#pragma once

#include <initializer_list>

#include "program/program.h"

namespace plimsoll {

/// A Program under construction: the steps so far, and a stack of scratch buffers.
class Lowering {
 public:
  /// Frees, at the end of its scope, the buffers made during it, so that later steps reuse their bytes.
  class Scope {
   public:
    explicit Scope(Lowering& lowering) : lowering_(lowering), top_(lowering.top_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { lowering_.top_ = top_; }

   private:
    Lowering& lowering_;
    uint64_t top_;
  };

  Lowering(std::shared_ptr<const ModelSpec> spec, const Choices& choices);

  const ModelSpec& spec() const { return *program_.spec; }
  const MatrixShape& shape(const Linear& linear) const { return spec().weights[linear.weight].shape; }

  Buffer floats(int width);
  /// Buffers for whichever forms of input these products take. Absent ones are skipped.
  Operand operand_for(std::initializer_list<Linear> products);
  /// `input`, after `norm`, as these products take it.
  Operand prepare(const Buffer& input, const Norm& norm, std::initializer_list<Linear> products);

  void add(decltype(Step::operation) operation, Bucket bucket);
  void keep_logit_rows(const Buffer& rows);
  /// Makes each thread's scratch at least this large.
  void need_thread_bytes(uint64_t bytes) { thread_bytes_ = std::max(thread_bytes_, bytes); }

  Program finish(const Buffer& logits) &&;

 private:
  Buffer allocate(int width, uint64_t stride);

  Program program_;
  bool logit_rows_only_ = false;
  uint64_t top_ = 0;
  uint64_t scratch_bytes_ = 0;
  uint64_t thread_bytes_ = 0;
};

}  // namespace plimsoll
