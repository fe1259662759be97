#pragma once

// A Weight says how one of the engine's matrices or vectors is made from a checkpoint's tensors.

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "formats/packed_matrix.h"

namespace plimsoll {

/// An index into ModelSpec::weights.
using WeightId = int;
constexpr WeightId kNoWeight = -1;

/// The stored row (or, for a vector, element) that goes at an index. Empty means the same index.
using RowMap = std::function<int64_t(int)>;
/// What to make of each stored value of a vector. Empty leaves it as it is.
using ValueMap = std::function<float(float)>;

/// One array of parameters as the engine holds it, and how to make it from stored tensors. The formats' quirks
/// (fused, permuted, transposed or offset tensors) end here.
struct Weight {
  enum class Form {
    kMatrix,  ///< Packed for the kernels.
    kVector,  ///< Plain floats.
  };
  enum class Encoding {
    kAsStored,
    kSplitMxfp4,  ///< safetensors' MXFP4: a tensor of nibbles and one of exponents, joined into GGUF's blocks.
    kScaledFp8,   ///< E4M3 values and a scale for each rectangle of them, multiplied out to F16.
  };
  /// Indices into TensorCatalog::all().
  struct Source {
    size_t values = 0;
    size_t scales = 0;  ///< Unless kAsStored.
  };
  static constexpr int kOutsideLayers = -1;

  Form form = Form::kMatrix;
  MatrixShape shape;  ///< Of one slice. A vector is one row of F32.
  int slices = 1;     ///< Arrays of that shape, one after another: a layer's experts, or a matrix for each head.
  int layer = kOutsideLayers;

  Encoding encoding = Encoding::kAsStored;
  std::vector<Source> sources;  ///< One for all the slices, or one for each.
  int64_t slice_stride = 0;     ///< Stored rows (or elements) from one slice to the next, within one source.
  RowMap source_row;
  bool transposed = false;  ///< Stored as [columns][rows]; `source_row` then picks within a stored row.
  int stored_width = 0;     ///< The values in a stored row of a matrix.
  int scale_rows = 0;       ///< The rectangle that an FP8 scale covers; 0 if there are none.
  int scale_columns = 0;
  ValueMap value_map;

  /// If set, this matrix is that one, quantized as it is read, and has no `sources` of its own.
  std::shared_ptr<const Weight> unquantized;
  std::shared_ptr<const Weight> input_gains;  ///< With it, optionally: the vector that scales its inputs.

  /// In the run-time encoding, without padding.
  uint64_t parameter_bytes() const { return shape.row_bytes() * shape.rows * slices; }
  uint64_t parameters() const { return uint64_t{1} * shape.rows * shape.columns * slices; }
  uint64_t slice_bytes() const { return form == Form::kMatrix ? shape.packed_bytes() : shape.row_bytes(); }
  uint64_t resident_bytes() const { return slice_bytes() * slices; }

  // For loading a matrix.
  static constexpr int kRowsInOneRead = 64;
  static constexpr int kColumnsInStrip = 256;  ///< How much of a transposed matrix is quantized at once.
  bool is_stored_plainly() const { return encoding == Encoding::kAsStored && !source_row && !transposed; }
  uint64_t stored_row_bytes() const { return stored_bytes(shape.type, stored_width); }
  /// A panel's rows. If those have to be picked or converted, also one read's rows before and after, and its scales.
  uint64_t staging_bytes() const {
    if (unquantized) {
      return shape.panel_bytes() + (unquantized->transposed ? kColumnsInStrip : 1) * unquantized->staging_bytes();
    }
    if (is_stored_plainly()) return shape.panel_bytes();
    const uint64_t read = (transposed ? 1 : kRowsInOneRead) * stored_row_bytes();
    const uint64_t conversion = encoding == Encoding::kAsStored ? 0 : read + sizeof(float) * stored_width;
    return (transposed ? 0 : shape.panel_bytes()) + read + conversion;
  }
};

}  // namespace plimsoll
