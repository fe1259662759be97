#include "base/byte_source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/fail.h"
#include "base/file_descriptor.h"

namespace plimsoll {
namespace {

[[noreturn]] void fail_past_end(const std::string& name, uint64_t offset) {
  fail(ErrorKind::kBadModel, "truncated_file", "{} is cut short at byte {}; download it again", name, offset);
}

class FileSource final : public ByteSource {
 public:
  explicit FileSource(const std::filesystem::path& path)
      : name_(path.string()), file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status {};
    if (!file_ || ::fstat(file_.get(), &status) != 0) {
      fail(ErrorKind::kFailed, "cannot_open", "cannot open {}: {}; check the path and its permissions", name_,
           std::strerror(errno));
    }
    if (!S_ISREG(status.st_mode)) {
      fail(ErrorKind::kFailed, "cannot_open", "{} is not a regular file; name the file itself", name_);
    }
    size_ = static_cast<uint64_t>(status.st_size);
  }

  const std::string& name() const override { return name_; }
  uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (offset > size_ || out.size() > size_ - offset) fail_past_end(name_, size_);
    while (!out.empty()) {
      const ssize_t count = ::pread(file_.get(), out.data(), out.size(), static_cast<off_t>(offset));
      if (count == 0) fail_past_end(name_, offset);
      if (count < 0) {
        if (errno == EINTR) continue;
        fail(ErrorKind::kFailed, "read_failed", "cannot read {}: {}; check the disk", name_, std::strerror(errno));
      }
      offset += static_cast<uint64_t>(count);
      out = out.subspan(static_cast<size_t>(count));
    }
  }

 private:
  std::string name_;
  FileDescriptor file_;
  uint64_t size_ = 0;
};

class MemorySource final : public ByteSource {
 public:
  MemorySource(std::string name, std::string bytes) : name_(std::move(name)), bytes_(std::move(bytes)) {}

  const std::string& name() const override { return name_; }
  uint64_t size() const override { return bytes_.size(); }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (offset > size() || out.size() > size() - offset) fail_past_end(name_, size());
    std::copy_n(reinterpret_cast<const std::byte*>(bytes_.data()) + offset, out.size(), out.data());
  }

 private:
  std::string name_;
  std::string bytes_;
};

}  // namespace

std::string ByteSource::read_all(uint64_t limit) const {
  if (size() > limit) {
    fail(ErrorKind::kBadModel, "file_too_large",
         "{} has {} bytes, above the limit of {}; check that it is the right file", name(), size(), limit);
  }
  std::string bytes(size(), '\0');
  read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

ByteSourcePtr open_file(const std::filesystem::path& path) { return std::make_shared<FileSource>(path); }

ByteSourcePtr memory_source(std::string name, std::string bytes) {
  return std::make_shared<MemorySource>(std::move(name), std::move(bytes));
}

}  // namespace plimsoll
