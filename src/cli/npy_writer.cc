#include "cli/npy_writer.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/fail.h"

namespace plimsoll {

NpyWriter::NpyWriter(std::string path, size_t rows, size_t columns) : path_(std::move(path)) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::symlink_status(path_, ignored);
  if (!std::filesystem::exists(status) || std::filesystem::is_regular_file(status)) {
    partial_path_ = fmt::format("{}.{}.partial", path_, ::getpid());
  }
  file_ = std::fopen((partial_path_.empty() ? path_ : partial_path_).c_str(), "wb");
  check(file_ != nullptr);

  // Version 1.0, with the description padded so that the data start at byte 128.
  const std::string description =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  const std::string header = std::string("\x93NUMPY\x01\x00\x76\x00", 10) + fmt::format("{:117}\n", description);
  std::fwrite(header.data(), 1, header.size(), file_);  // Buffered: a failure shows in a later write.
}

NpyWriter::~NpyWriter() {
  if (file_ != nullptr) std::fclose(file_);
  if (!partial_path_.empty()) std::remove(partial_path_.c_str());
}

void NpyWriter::add_row(std::span<const float> row) {
  check(std::fwrite(row.data(), sizeof(float), row.size(), file_) == row.size());
}

void NpyWriter::finish() {
  check(std::fclose(std::exchange(file_, nullptr)) == 0);
  check(partial_path_.empty() || std::rename(partial_path_.c_str(), path_.c_str()) == 0);
}

void NpyWriter::check(bool succeeded) const {
  if (succeeded) return;
  fail(ErrorKind::kFailed, "write_failed", "cannot write {}: {}; check the folder and its free space", path_,
       std::strerror(errno));
}

}  // namespace plimsoll
