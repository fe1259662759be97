#pragma once

#include <cstdint>
#include <functional>

#include "kernels/packed_matrix.h"

namespace plimsoll {

/// An index into ModelSpec::weights.
using WeightId = int;
constexpr WeightId kNoWeight = -1;

/// The stored row (or, for a vector, element) that goes at an index. Empty means the same index.
using RowMap = std::function<int64_t(int)>;

/// One array of parameters as the engine holds it, and how to make it from a stored tensor. The formats' quirks
/// (fused, permuted or transposed tensors) end here.
struct Weight {
  enum class Form {
    kMatrix,  ///< Packed for the kernels, in its stored type.
    kVector,  ///< Plain floats.
  };
  static constexpr int kOutsideLayers = -1;

  Form form = Form::kMatrix;
  MatrixShape shape;  ///< A vector is one row of F32.
  int layer = kOutsideLayers;
  size_t tensor = 0;  ///< An index into TensorCatalog::all().
  RowMap source_row;
  bool transposed = false;  ///< Stored as [columns][rows]; `source_row` then picks runs of stored columns.

  /// In the run-time encoding, without padding.
  uint64_t parameter_bytes() const { return shape.row_bytes() * shape.rows; }
  uint64_t resident_bytes() const { return form == Form::kMatrix ? shape.packed_bytes() : shape.row_bytes(); }
};

}  // namespace plimsoll
