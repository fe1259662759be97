#pragma once

#include <algorithm>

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

  Lowering(std::shared_ptr<const ModelSpec> spec, const RunConfig& config);

  const ModelSpec& spec() const { return *program_.spec; }
  const RunConfig& config() const { return program_.config; }
  const MatrixShape& shape(const Linear& linear) const { return spec().weights[linear.weight].shape; }
  /// The most rows that the next step can have.
  int rows() const { return logit_rows_only_ ? program_.config.logit_rows : program_.config.chunk; }

  Buffer floats(int64_t width, int rows_for_each = 1);
  /// One array of 4-byte items, whatever the batch.
  Buffer array(int64_t items);
  /// Room for a product's results; no buffer for an absent product.
  Buffer output_of(const Linear& linear) { return linear ? floats(shape(linear).rows) : Buffer{}; }
  /// Buffers for whichever forms of input these products take. Absent products are skipped, here and below.
  Operand operand_for(const std::vector<Linear>& products, int width, int rows_for_each = 1);

  /// `input`, after `norm`, as these products take it.
  Operand prepare(const Buffer& input, const Norm& norm, const std::vector<Linear>& products);
  void project(const Operand& input, std::vector<ProjectStep::Product> products, Bucket bucket,
               bool accumulate = false);
  /// Both of those.
  void project(const Buffer& input, const Norm& norm, const std::vector<ProjectStep::Product>& products, Bucket bucket,
               bool accumulate = false);
  void combine(const CombineStep& step, Bucket bucket = Bucket::kOther);

  /// The steps from here on belong to this layer, or to Weight::kOutsideLayers.
  void enter_layer(int layer) { layer_ = layer; }
  void add(decltype(Step::operation) operation, Bucket bucket);
  void keep_logit_rows(std::vector<Buffer> buffers);
  /// Makes each thread's scratch at least this large.
  void need_thread_bytes(uint64_t bytes) { thread_bytes_ = std::max(thread_bytes_, bytes); }

  Program finish(const Buffer& logits) &&;

 private:
  Buffer allocate(int64_t width, uint64_t stride, uint64_t rows);

  Program program_;
  bool logit_rows_only_ = false;
  int layer_ = Weight::kOutsideLayers;
  uint64_t top_ = 0;
  uint64_t scratch_bytes_ = 0;
  uint64_t thread_bytes_ = 0;
};

/// What a block's steps read: the buffers that last for the whole pass, and the block's own norm.
struct BlockInput {
  Buffer residual;
  Norm norm;
  std::vector<Buffer> angles;  ///< By rope.
  Buffer layer_inputs;
};

// lower_mixers.cc
void lower_block(Lowering& to, const BlockInput& in, const Attention& attention, const Target& out);
void lower_block(Lowering& to, const BlockInput& in, const LatentAttention& attention, const Target& out);
void lower_block(Lowering& to, const BlockInput& in, const ShortConvolution& mixer, const Target& out);
void lower_block(Lowering& to, const BlockInput& in, const GatedDelta& mixer, const Target& out);
void lower_block(Lowering& to, const BlockInput& in, const StateSpace& mixer, const Target& out);
// lower_networks.cc
void lower_block(Lowering& to, const BlockInput& in, const FeedForward& network, const Target& out);
void lower_block(Lowering& to, const BlockInput& in, const Experts& experts, const Target& out);
void lower_block(Lowering& to, const BlockInput& in, const LayerInput& network, const Target& out);

}  // namespace plimsoll
