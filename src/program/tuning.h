#pragma once

// A Tuning holds the settings that change how fast a Program runs, and never its results.

#include <array>
#include <cstdint>
#include <vector>

#include "formats/packed_matrix.h"

namespace plimsoll {

/// One token, a few as in a draft or parallel decode, or a chunk of a prompt.
constexpr int kBatchClasses = 3;
constexpr int batch_class_of(int tokens) { return tokens == 1 ? 0 : tokens <= 16 ? 1 : 2; }

constexpr bool is_same_shape(const MatrixShape& a, const MatrixShape& b) {
  return a.type == b.type && a.rows == b.rows && a.columns == b.columns;
}

struct ShapeVariants {
  MatrixShape shape;
  std::array<int, kBatchClasses> variants{};  ///< Each a PanelTask::variant.
};

/// A 0 leaves a choice to the planner.
struct Tuning {
  std::vector<ShapeVariants> kernels;
  int prefill_threads = 0;  ///< For any pass of more than one token.
  int decode_threads = 0;
  int chunk = 0;
  int read_depth = 0;
  double prefill_gain = 1;  ///< As measured beside the defaults.
  double decode_gain = 1;

  int variant_for(const MatrixShape& shape, int tokens) const {
    for (const ShapeVariants& each : kernels) {
      if (is_same_shape(each.shape, shape)) return each.variants[batch_class_of(tokens)];
    }
    return 0;
  }
};

}  // namespace plimsoll
