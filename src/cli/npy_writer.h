#pragma once

#include <cstdio>
#include <span>
#include <string>

namespace plimsoll {

/// Writes a float32 matrix in NumPy's format, a row at a time. An existing file is replaced only by a whole new one.
class NpyWriter {
 public:
  NpyWriter(std::string path, size_t rows, size_t columns);
  NpyWriter(const NpyWriter&) = delete;
  NpyWriter& operator=(const NpyWriter&) = delete;
  ~NpyWriter();

  void add_row(std::span<const float> row);
  void finish();

 private:
  void check(bool succeeded) const;

  std::string path_;
  std::string partial_path_;  ///< Empty when the target is a pipe or a device, which is written directly.
  std::FILE* file_ = nullptr;
};

}  // namespace plimsoll
