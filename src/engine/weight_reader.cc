#include "engine/weight_reader.h"

#include <algorithm>
#include <cstring>

#include "formats/dequantize.h"
#include "kernels/kernel_types.h"

namespace plimsoll {

WeightReader::WeightReader(const Checkpoint& checkpoint, const Weight& weight)
    : weight_(weight), tensor_(checkpoint.tensors.all()[weight.tensor]), file_(*checkpoint.shards[tensor_.shard]) {}

int WeightReader::pieces() const {
  if (weight_.form == Weight::Form::kVector) return 1;
  return weight_.transposed ? weight_.shape.columns : weight_.shape.panels();
}

void WeightReader::read(int piece, std::byte* staging, std::byte* out) const {
  if (weight_.form == Weight::Form::kVector) return read_vector(reinterpret_cast<float*>(out));
  if (weight_.transposed) return read_column(piece, staging, out);
  read_panel(piece, staging, out + piece * weight_.shape.panel_bytes());
}

void WeightReader::read_panel(int panel, std::byte* staging, std::byte* out) const {
  const MatrixShape& shape = weight_.shape;
  const uint64_t row_bytes = shape.row_bytes();
  const int first = panel * kPanelRows;
  const int rows = std::min(kPanelRows, shape.rows - first);
  for (int row = 0, run = 0; row < rows; row += run) {
    const int64_t source = source_row(first + row);
    run = 1;
    while (row + run < rows && source_row(first + row + run) == source + run) ++run;
    file_.read(tensor_.offset + source * row_bytes, {staging + row * row_bytes, run * row_bytes});
  }
  std::memset(staging + rows * row_bytes, 0, (kPanelRows - rows) * row_bytes);
  pack_panel(shape.type, shape.columns, staging, row_bytes, out);
}

/// A float panel is [column][row], so a stored row of a transposed matrix is dealt out among the panels as it is.
void WeightReader::read_column(int column, std::byte* staging, std::byte* out) const {
  const MatrixShape& shape = weight_.shape;
  const uint64_t element = type_info(shape.type).block_bytes;
  file_.read(tensor_.offset + (column * tensor_.shape.back() + source_row(0)) * element,
             {staging, shape.rows * element});
  out += element * kPanelRows * column;
  for (int row = 0; row < shape.rows; row += kPanelRows, out += shape.panel_bytes()) {
    std::memcpy(out, staging + row * element, std::min(kPanelRows, shape.rows - row) * element);
  }
}

void WeightReader::read_vector(float* out) const {
  constexpr int64_t kValuesAtOnce = 1024;  // A whole number of blocks of any type.
  std::byte stored[kValuesAtOnce * sizeof(float)];
  float values[kValuesAtOnce];
  int64_t loaded = -1;
  for (int i = 0; i < weight_.shape.columns; ++i) {
    const int64_t source = source_row(i);
    const int64_t first = source / kValuesAtOnce * kValuesAtOnce;
    if (first != loaded) {
      const size_t count = std::min<uint64_t>(kValuesAtOnce, tensor_.elements() - first);
      file_.read(tensor_.offset + stored_bytes(tensor_.type, first), {stored, stored_bytes(tensor_.type, count)});
      dequantize(tensor_.type, stored, {values, count});
      loaded = first;
    }
    out[i] = values[source - first];
  }
}

}  // namespace plimsoll
