#pragma once

// The fused steps that a Program is made of. Each is one pass of the thread pool.

#include <optional>
#include <variant>
#include <vector>

#include "model/model_spec.h"

namespace plimsoll {

/// A row for each token of the batch, in the scratch region.
struct Buffer {
  uint64_t offset = 0;
  uint64_t stride = 0;  ///< In bytes.
  int width = 0;        ///< In values; 0 for no buffer.

  explicit operator bool() const { return width > 0; }
};

/// The input of matrix products, in whichever of the two forms their weights take.
struct Operand {
  Buffer floats;
  Buffer blocks;
};

struct EmbedStep {
  WeightId tokens;
  WeightId positions;
  Buffer out;
};

/// Each token's cosines and then its sines, once for all the layers.
struct AnglesStep {
  int rope;
  Buffer out;
};

/// An optional norm, then rounding to blocks. `out.floats` may be `input`.
struct PrepareStep {
  Buffer input;
  Norm norm;
  Operand out;
};

/// Products that share their input.
struct ProjectStep {
  static constexpr size_t kMostProducts = 4;
  struct Product {
    Linear linear;
    Buffer out;
  };
  Operand input;
  std::vector<Product> products;
  bool accumulate = false;  ///< Adds to `out`: the residual connection.
};

/// Gate, up, activation and rounding, a panel at a time, so the wide hidden rows are never stored as floats.
struct ExpandStep {
  Operand input;
  FeedForward network;
  Operand out;
};

/// Head norms and rotation of Q and K, and the write of K and V to the cache.
struct RememberStep {
  Attention attention;
  Buffer queries;
  Buffer keys;
  Buffer values;
  Buffer angles;
};

struct AttendStep {
  Attention attention;
  Buffer queries;
  Buffer out;
};

/// Moves the rows that need logits to the front. The steps after it see only those.
struct KeepLogitRowsStep {
  Buffer rows;
};

/// Where GenerateProfile counts a step.
enum class Bucket { kGemmAttention, kGemmFfn, kGemmHead, kAttention, kOther };

struct Step {
  std::variant<EmbedStep, AnglesStep, PrepareStep, ProjectStep, ExpandStep, RememberStep, AttendStep, KeepLogitRowsStep>
      operation;
  Bucket bucket = Bucket::kOther;
  bool logit_rows_only = false;
};

}  // namespace plimsoll
