#include "hub/download.h"

#include <algorithm>
#include <cerrno>

#include "base/arithmetic.h"
#include "base/byte_source.h"
#include "hub/digest.h"
#include "hub/disk.h"

namespace plimsoll {
namespace {

/// Without a checksum or a version, nothing shows that old and new bytes are of the same file.
bool can_resume(const RemoteFile& file) { return !file.checksum.empty() || !file.version.empty(); }

uint64_t resumable_bytes(const Download& download) {
  const uint64_t size = regular_file_size(download.partial).value_or(0);
  return can_resume(download.file) && size <= download.file.size ? size : 0;
}

class ProgressReporter {
 public:
  ProgressReporter(const RemoteFile& file, const OnDownload& on_download) : file_(file), on_download_(on_download) {}

  void update(uint64_t done_bytes) {
    const auto now = std::chrono::steady_clock::now();
    if (!on_download_ || file_.size == 0 || now < next_) return;
    next_ = now + std::chrono::milliseconds(100);
    on_download_({file_.name, std::min(done_bytes, file_.size - 1), file_.size});
  }

  void finish() const {
    if (on_download_) on_download_({file_.name, file_.size, file_.size});
  }

 private:
  const RemoteFile& file_;
  const OnDownload& on_download_;
  std::chrono::steady_clock::time_point next_;
};

/// The partial file, and the hash of all that it holds.
class PartialFile {
 public:
  PartialFile(const Download& download, const Heartbeat& heartbeat)
      : download_(download), descriptor_(open_for_update(download.partial)), digest_(new_digest()) {
    size_ = resumable_bytes(download);
    if (size_ == 0) clear();
    if (size_ > 0 && !download.file.checksum.empty()) hash_existing(heartbeat);
  }

  uint64_t size() const { return size_; }

  void append(std::string_view bytes) {
    write_at(descriptor_.get(), size_, bytes, download_.partial);
    digest_.add(bytes);
    size_ += bytes.size();
  }

  void clear() {
    if (::ftruncate(descriptor_.get(), 0) != 0) fail_write(download_.partial, {errno, std::generic_category()});
    digest_ = new_digest();
    size_ = 0;
  }

  bool matches_checksum() { return download_.file.checksum.empty() || digest_.finish() == download_.file.checksum; }

  /// Syncs first, or a power cut could leave a hollow file under the final name.
  void publish() const {
    if (::fsync(descriptor_.get()) != 0 && errno != EINVAL) {
      fail_write(download_.partial, {errno, std::generic_category()});
    }
    std::error_code error;
    std::filesystem::rename(download_.partial, download_.whole, error);
    if (error) fail_write(download_.whole, error);
  }

 private:
  Digest new_digest() const {
    constexpr size_t kGitIdDigits = 40;
    return download_.file.checksum.size() == kGitIdDigits ? Digest::git_blob(download_.file.size) : Digest::sha256();
  }

  void hash_existing(const Heartbeat& heartbeat) {
    const ByteSourcePtr existing = open_file(download_.partial);
    std::string buffer;
    for (uint64_t offset = 0; offset < size_; offset += buffer.size()) {
      buffer.resize(std::min(size_ - offset, 64 * kKiB));
      existing->read(offset, std::as_writable_bytes(std::span(buffer)));
      digest_.add(buffer);
      heartbeat();
    }
  }

  const Download& download_;
  FileDescriptor descriptor_;
  Digest digest_;
  uint64_t size_ = 0;
};

void fetch_rest(HttpClient& client, const RemoteFile& file, PartialFile& partial, ProgressReporter& progress) {
  const Heartbeat heartbeat = [&] { progress.update(partial.size()); };
  const auto append = [&](std::string_view bytes) { partial.append(bytes); };
  with_retries(file.name, {.progress = [&] { return partial.size(); }, .heartbeat = heartbeat}, [&] {
    if (!can_resume(file)) partial.clear();
    fetch_range(client, file, partial.size(), file.size, append, heartbeat);
  });
}

}  // namespace

bool Download::is_whole() const { return regular_file_size(whole) == file.size; }

uint64_t Download::missing_bytes() const { return is_whole() ? 0 : file.size - resumable_bytes(*this); }

void Download::run(HttpClient& client, const OnDownload& on_download) const {
  if (is_whole()) return;
  if (client.settings().offline) {
    fail(ErrorKind::kFailed, "offline", "{} is not in the cache, and HF_HUB_OFFLINE is set; unset it to download",
         file.name);
  }
  ProgressReporter progress(file, on_download);
  const Heartbeat report_partial = [&] { progress.update(resumable_bytes(*this)); };
  report_partial();
  const FileDescriptor held = lock_file(lock, report_partial);
  if (!is_whole()) {
    require_free_space(whole.parent_path(), missing_bytes());
    PartialFile received(*this, report_partial);
    const bool resumed = received.size() > 0;
    fetch_rest(client, file, received, progress);
    bool intact = received.matches_checksum();
    if (!intact && resumed) {  // The fault may lie in what an earlier run left.
      received.clear();
      fetch_rest(client, file, received, progress);
      intact = received.matches_checksum();
    }
    if (!intact) {
      ::unlink(partial.c_str());
      fail(ErrorKind::kFailed, "wrong_checksum",
           "{} arrived with the wrong checksum and was discarded; run this again, and suspect a proxy if it recurs",
           file.name);
    }
    received.publish();
  }
  progress.finish();
}

}  // namespace plimsoll
