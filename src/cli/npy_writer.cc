#include "cli/npy_writer.h"

#include <fmt/format.h>

#include <utility>

namespace plimsoll {

NpyWriter::NpyWriter(std::string path, size_t rows, size_t columns)
    : file_(std::move(path), OutputFile::Readers::kOwner) {
  // Version 1.0, with the description padded so that the data start at byte 128.
  const std::string description =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  file_.write(std::string("\x93NUMPY\x01\x00\x76\x00", 10) + fmt::format("{:117}\n", description));
}

void NpyWriter::add_row(std::span<const float> row) {
  file_.write({reinterpret_cast<const char*>(row.data()), row.size_bytes()});
}

}  // namespace plimsoll
