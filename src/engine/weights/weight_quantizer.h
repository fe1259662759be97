#pragma once

#include <functional>
#include <vector>

#include "engine/weights/weight_reader.h"

namespace plimsoll {

/// A WeightQuantizer quantizes one slice of a Weight that has an `unquantized` one, in pieces that threads can take
/// independently. `staging` has Weight::staging_bytes(). Throws kBadModel for a value that no block can hold.
class WeightQuantizer {
 public:
  /// Some columns of one panel, in GGUF's layout: kPanelRows rows one after another, any past the last being zeros.
  struct Blocks {
    int panel = 0;
    int first_column = 0;
    int columns = 0;
    const std::byte* rows = nullptr;
  };
  using OnBlocks = std::function<void(const Blocks&)>;

  WeightQuantizer(const Checkpoint& checkpoint, const Weight& weight, int slice);

  int pieces() const;
  void make_blocks(int piece, std::byte* staging, const OnBlocks& on_blocks) const;
  /// Packs the piece. `out` is as for WeightReader::read.
  void pack(int piece, std::byte* staging, std::byte* out) const;

 private:
  void quantize_panel(int panel, std::byte* staging, const OnBlocks& on_blocks) const;
  /// For a matrix that is stored transposed: a strip of columns, which are consecutive stored rows.
  void quantize_strip(int strip, std::byte* staging, const OnBlocks& on_blocks) const;
  /// At most Weight::kColumnsInStrip neighbouring values of a row.
  void quantize_run(const std::byte* stored, int first_column, int columns, std::byte* out) const;

  const MatrixShape& shape_;
  const Weight& unquantized_;
  WeightReader reader_;
  std::vector<float> importance_;  ///< Of each column; empty if they are all alike.
};

}  // namespace plimsoll
