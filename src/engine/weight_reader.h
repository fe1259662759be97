#pragma once

#include "formats/checkpoint.h"
#include "model/weight.h"

namespace plimsoll {

/// Turns a stored tensor into a Weight's run-time encoding, in pieces that threads can take independently. It reads
/// with pread: a mapping would hold the file's pages as well as ours, and make a truncated file a SIGBUS.
class WeightReader {
 public:
  WeightReader(const Checkpoint& checkpoint, const Weight& weight);

  int pieces() const;
  /// `out` is the start of the whole weight; `staging` is a thread's scratch.
  void read(int piece, std::byte* staging, std::byte* out) const;

 private:
  int64_t source_row(int row) const { return weight_.source_row ? weight_.source_row(row) : row; }
  void read_panel(int panel, std::byte* staging, std::byte* out) const;
  void read_column(int column, std::byte* staging, std::byte* out) const;
  void read_vector(float* out) const;

  const Weight& weight_;
  const TensorInfo& tensor_;
  const ByteSource& file_;
};

}  // namespace plimsoll
