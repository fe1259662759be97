#include "hub/range_source.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/arithmetic.h"
#include "hub/disk.h"

namespace plimsoll {
namespace {

constexpr uint64_t kLeastReadAhead = 128 * kKiB;
constexpr uint64_t kMostReadAhead = kMiB;

[[noreturn]] void fail_temporary_file() {
  fail(ErrorKind::kFailed, "write_failed", "cannot use a temporary file: {}; point TMPDIR at a writable folder",
       std::strerror(errno));
}

FileDescriptor nameless_file() {
  const char* folder = std::getenv("TMPDIR");
  std::string path = std::string(folder != nullptr && *folder != '\0' ? folder : "/tmp") + "/plimsoll-XXXXXX";
  FileDescriptor file(::mkostemp(path.data(), O_CLOEXEC));
  if (!file) fail_temporary_file();
  ::unlink(path.c_str());
  return file;
}

class RangeSource final : public ByteSource {
 public:
  RangeSource(std::shared_ptr<HttpClient> client, RemoteFile file)
      : client_(std::move(client)), file_(std::move(file)), start_(nameless_file()) {}

  const std::string& name() const override { return file_.name; }
  uint64_t size() const override { return file_.size; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (offset > size() || out.size() > size() - offset) {
      fail(ErrorKind::kBadModel, "truncated_file", "{} is cut short at byte {} on the server; use another source",
           name(), size());
    }
    const std::lock_guard lock(mutex_);
    if (offset > start_bytes_ + kMostReadAhead) {
      read_directly(offset, out);
      return;
    }
    const uint64_t end = offset + out.size();
    if (end > start_bytes_) extend_start(end);
    if (::pread(start_.get(), out.data(), out.size(), static_cast<off_t>(offset)) != std::ssize(out)) {
      fail_temporary_file();
    }
  }

 private:
  /// Advances `position` to `end`, passing each piece to `sink` first.
  void fetch(uint64_t& position, uint64_t end, const std::function<void(std::string_view)>& sink) const {
    with_retries(name(), {}, [&] {
      fetch_range(*client_, file_, position, end, [&](std::string_view bytes) {
        sink(bytes);
        position += bytes.size();
      });
    });
  }

  void extend_start(uint64_t needed) const {
    const uint64_t ahead = std::clamp(4 * start_bytes_, kLeastReadAhead, kMostReadAhead);
    fetch(start_bytes_, std::min(size(), std::max(needed, start_bytes_ + ahead)),
          [&](std::string_view bytes) { write_at(start_.get(), start_bytes_, bytes, "a temporary file"); });
  }

  void read_directly(uint64_t offset, std::span<std::byte> out) const {
    uint64_t position = offset;
    fetch(position, offset + out.size(),
          [&](std::string_view bytes) { std::memcpy(out.data() + (position - offset), bytes.data(), bytes.size()); });
  }

  std::shared_ptr<HttpClient> client_;
  RemoteFile file_;
  FileDescriptor start_;  ///< The first `start_bytes_` of the file.
  mutable uint64_t start_bytes_ = 0;
  mutable std::mutex mutex_;
};

}  // namespace

ByteSourcePtr open_by_ranges(std::shared_ptr<HttpClient> client, RemoteFile file) {
  return std::make_shared<RangeSource>(std::move(client), std::move(file));
}

}  // namespace plimsoll
