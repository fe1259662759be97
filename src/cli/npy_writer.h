#pragma once

#include <span>
#include <string>

#include "cli/output_file.h"

namespace plimsoll {

/// Writes a float32 matrix in NumPy's format, a row at a time.
class NpyWriter {
 public:
  NpyWriter(std::string path, size_t rows, size_t columns);

  void add_row(std::span<const float> row);
  void finish() { file_.finish(); }

 private:
  OutputFile file_;
};

}  // namespace plimsoll
