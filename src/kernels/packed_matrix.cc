#include "kernels/packed_matrix.h"

#include <array>
#include <cstring>
#include <stdexcept>

#include "base/arithmetic.h"
#include "formats/dequantize.h"
#include "kernels/kernel_types.h"

namespace plimsoll {
namespace {

/// Where a stored block has its run of 16-bit fields and its run of 32-bit words.
struct BlockFields {
  int first_half;
  int halves;
  int first_word;
  int words;
  bool starts_with_fifth_bits = false;
};

BlockFields fields_of(TensorType type) {
  switch (type) {
    case TensorType::F32: return {0, 0, 0, 1};
    case TensorType::F16:
    case TensorType::BF16: return {0, 1, 0, 0};
    case TensorType::Q8_0: return {0, 1, 2, 8};
    case TensorType::Q4_0: return {0, 1, 2, 4};
    case TensorType::Q4_1: return {0, 2, 4, 4};
    case TensorType::Q5_0: return {0, 1, 2, 5, true};
    case TensorType::Q5_1: return {0, 2, 4, 5, true};
    case TensorType::Q4_K: return {0, 2, 4, 35};
    case TensorType::Q5_K: return {0, 2, 4, 43};
    case TensorType::Q6_K: return {208, 1, 0, 52};
    default: throw std::logic_error("no packed layout for this type");
  }
}

/// Transposes a word seen as rows of `kWidth` bits. With 4, it takes bit 4g + i, the fifth bit of weight i in
/// group g, to bit g of byte i; with 8 it takes it back.
template <int kWidth>
void transpose_bits(std::byte* address) {
  static constexpr auto kMoved = [] {
    std::array<std::array<uint32_t, 256>, 4> moved{};
    for (int bit = 0; bit < 32; ++bit) {
      for (unsigned byte = 0; byte < 256; ++byte) {
        moved[bit / 8][byte] |= (byte >> bit % 8 & 1U) << (bit % kWidth * (32 / kWidth) + bit / kWidth);
      }
    }
    return moved;
  }();
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) word |= kMoved[i][std::to_integer<size_t>(address[i])];
  std::memcpy(address, &word, sizeof(word));
}

/// Interleaves `count` fields from each of the panel's rows, and returns the end of what it wrote.
template <size_t kBytes>
std::byte* interleave(const std::byte* stored, size_t row_stride, int count, std::byte* out) {
  for (int field = 0; field < count; ++field, stored += kBytes) {
#pragma GCC unroll 8
    for (int row = 0; row < kPanelRows; ++row, out += kBytes) std::memcpy(out, stored + row * row_stride, kBytes);
  }
  return out;
}

/// The inverse, for one row.
template <size_t kBytes>
const std::byte* pick_row(const std::byte* packed, int row, int count, std::byte* stored) {
  for (int field = 0; field < count; ++field, packed += kPanelRows * kBytes) {
    std::memcpy(stored + field * kBytes, packed + row * kBytes, kBytes);
  }
  return packed;
}

}  // namespace

int MatrixShape::panels() const { return static_cast<int>(ceil_div(rows, kPanelRows)); }
uint64_t MatrixShape::row_bytes() const { return stored_bytes(type, columns); }
uint64_t MatrixShape::panel_bytes() const { return checked_mul(row_bytes(), kPanelRows); }
uint64_t MatrixShape::packed_bytes() const { return checked_mul(panel_bytes(), panels()); }

void pack_panel(TensorType type, int columns, const std::byte* stored, size_t row_stride, std::byte* panel) {
  const BlockFields fields = fields_of(type);
  const TensorTypeInfo& info = type_info(type);
  for (uint32_t block = 0; block < columns / info.block_values; ++block, stored += info.block_bytes) {
    std::byte* words = interleave<2>(stored + fields.first_half, row_stride, fields.halves, panel);
    panel = interleave<4>(stored + fields.first_word, row_stride, fields.words, words);
    if (fields.starts_with_fifth_bits) {
      for (int row = 0; row < kPanelRows; ++row) transpose_bits<4>(words + 4 * row);
    }
  }
}

void read_packed_row(const MatrixShape& shape, const std::byte* packed, int row, float* out) {
  const BlockFields fields = fields_of(shape.type);
  const TensorTypeInfo& info = type_info(shape.type);
  packed += row / kPanelRows * shape.panel_bytes();
  row %= kPanelRows;

  constexpr int kValuesAtOnce = 256;  // A whole number of blocks of any type.
  std::byte stored[kValuesAtOnce * sizeof(float)];
  for (int column = 0; column < shape.columns; column += kValuesAtOnce) {
    const size_t count = std::min(kValuesAtOnce, shape.columns - column);
    for (std::byte* block = stored; block < stored + count / info.block_values * info.block_bytes;
         block += info.block_bytes) {
      packed = pick_row<2>(packed, row, fields.halves, block + fields.first_half);
      packed = pick_row<4>(packed, row, fields.words, block + fields.first_word);
      if (fields.starts_with_fifth_bits) transpose_bits<8>(block + fields.first_word);
    }
    dequantize(shape.type, stored, {out + column, count});
  }
}

}  // namespace plimsoll
