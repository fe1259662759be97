#pragma once

// Every back end reads matrices in this layout. It permutes the stored bits, so it costs no memory or precision.
//
// A matrix is a list of panels of kPanelRows rows, the last padded with zeros. A panel is a list of blocks, left to
// right; for float types a block is one column. A block has the stored block's fields of 8 bits, of 16 and then of
// 32 (see block_layout.h), each for all the rows in turn. One vector load so gives the same field of consecutive rows.

#include <cstddef>
#include <cstdint>
#include <span>

#include "formats/tensor_type.h"

namespace plimsoll {

/// A packed matrix is a list of panels, each interleaving this many rows so that vector lanes hold rows.
constexpr int kPanelRows = 32;

/// Whether matrices of this type have a packed layout, without which no back end can run them.
bool can_pack(TensorType type);

struct MatrixShape {
  TensorType type = TensorType::F32;
  int rows = 0;
  int columns = 0;

  int panels() const;
  uint64_t row_bytes() const;
  uint64_t panel_bytes() const;
  uint64_t packed_bytes() const;
};

/// Packs the kPanelRows stored rows that start `row_stride` bytes apart. `columns` may be a part of the matrix's width.
void pack_panel(TensorType type, int columns, const std::byte* stored, size_t row_stride, std::byte* panel);

/// The values of one row of a packed matrix, so that a tied output head also serves as the embedding table.
void read_packed_row(const MatrixShape& shape, const std::byte* packed, int row, float* out);

}  // namespace plimsoll
