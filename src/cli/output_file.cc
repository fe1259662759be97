#include "cli/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/fail.h"
#include "base/file_descriptor.h"

namespace plimsoll {
namespace {

bool can_be_replaced(const std::string& path) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::symlink_status(path, ignored);
  return !path.empty() && (!std::filesystem::exists(status) || std::filesystem::is_regular_file(status));
}

bool starts_as_gguf(const std::string& path) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  char magic[4] = {};
  return file && ::pread(file.get(), magic, sizeof magic, 0) > 0 && std::string_view(magic, sizeof magic) == "GGUF";
}

/// Whichever model it is part of, a slip in a flag must not cost it.
void refuse_file_of_weights(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path, ignored) && (path.ends_with(".safetensors") || starts_as_gguf(path))) {
    fail(ErrorKind::kUsage, "usage", "{} holds a model's weights; write to another file", path);
  }
}

}  // namespace

void OutputFile::try_out(const std::string& path) {
  refuse_file_of_weights(path);
  // Opening a pipe twice would end its reader, and opening a link would empty its target.
  std::error_code ignored;
  if (path.empty() || can_be_replaced(path) || std::filesystem::is_directory(path, ignored)) {
    const OutputFile discarded(path);
  }
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  refuse_file_of_weights(path_);
  if (can_be_replaced(path_)) partial_path_ = fmt::format("{}.{}.partial", path_, ::getpid());
  file_ = std::fopen((partial_path_.empty() ? path_ : partial_path_).c_str(), "wb");
  check(file_ != nullptr);
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) std::fclose(file_);
  if (!partial_path_.empty()) std::remove(partial_path_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  check(std::fwrite(bytes.data(), 1, bytes.size(), file_) == bytes.size());
}

void OutputFile::finish() {
  check(std::fclose(std::exchange(file_, nullptr)) == 0);
  check(partial_path_.empty() || std::rename(partial_path_.c_str(), path_.c_str()) == 0);
}

void OutputFile::check(bool succeeded) const {
  if (succeeded) return;
  fail(ErrorKind::kFailed, "write_failed", "cannot write {}: {}; check the folder and its free space", path_,
       std::strerror(errno));
}

}  // namespace plimsoll
