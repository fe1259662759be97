#pragma once

#include <vector>

#include "formats/checkpoint.h"
#include "program/program.h"

namespace plimsoll {

struct FilePlace {
  const ByteSource* source = nullptr;
  uint64_t offset = 0;
};

/// Where the rows of the weights that are not resident lie in the model's files, which it keeps open.
class StoredWeights {
 public:
  StoredWeights(const Program& program, const Checkpoint& checkpoint);

  const ModelSpec& spec() const { return spec_; }
  /// Those that hold any such weight.
  std::span<const ByteSourcePtr> files() const { return files_; }
  FilePlace row(WeightId id, int slice, int row) const;

 private:
  const ModelSpec& spec_;
  std::vector<ByteSourcePtr> files_;
  std::vector<std::vector<FilePlace>> tensors_;  ///< By WeightId, then by source.
};

/// Throws kFailed if any has been replaced or written to since it was opened.
void check_unchanged(std::span<const ByteSourcePtr> files);

}  // namespace plimsoll
