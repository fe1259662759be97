#include "hub/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <random>

#include "base/arithmetic.h"
#include "base/byte_source.h"
#include "base/fail.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

void make_parent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail_write(path.parent_path(), error);
}

/// Has `make` write a file of a passing name, and moves that to `path`.
void replace(const fs::path& path, const std::function<void(const fs::path&)>& make) {
  const fs::path temporary = path.parent_path() / fmt::format(".{:08x}.tmp", std::random_device()());
  make_parent(path);
  std::error_code error;
  try {
    make(temporary);
    fs::rename(temporary, path, error);
    if (error) fail_write(path, error);
  } catch (const Error&) {
    fs::remove(temporary, error);
    throw;
  }
}

bool is_same_file(const FileDescriptor& file, const fs::path& path) {
  struct stat opened {};
  struct stat named {};
  return ::fstat(file.get(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace

std::optional<uint64_t> regular_file_size(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error) return std::nullopt;
  return size;
}

std::vector<std::string> folder_entries(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string read_note(const fs::path& path, uint64_t limit) {
  try {
    return regular_file_size(path) ? open_file(path)->read_all(limit) : std::string();
  } catch (const Error&) {
    return {};
  }
}

bool is_local_path(const std::string& model) {
  std::error_code error;
  return fs::exists(fs::symlink_status(model, error)) ||
         (error == std::errc::permission_denied && model.starts_with('/'));
}

void fail_write(const fs::path& path, std::error_code error) {
  if (error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EFBIG) {
    fail(ErrorKind::kFailed, "disk_full",
         "cannot write {}: {}; free some space and run this again to resume, or set HF_HOME to another disk",
         path.string(), error.message());
  }
  fail(ErrorKind::kFailed, "write_failed",
       "cannot write {}: {}; check its permissions, or set HF_HOME to another folder", path.string(), error.message());
}

FileDescriptor open_for_update(const fs::path& path) {
  make_parent(path);
  FileDescriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
  if (!file) fail_write(path, {errno, std::generic_category()});
  return file;
}

void write_at(int descriptor, uint64_t offset, std::string_view bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_write(path, {count < 0 ? errno : ENOSPC, std::generic_category()});
    offset += static_cast<uint64_t>(count);
    bytes.remove_prefix(static_cast<size_t>(count));
  }
}

void replace_file(const fs::path& path, std::string_view bytes) {
  replace(path, [&](const fs::path& temporary) { write_at(open_for_update(temporary).get(), 0, bytes, path); });
}

void replace_symlink(const fs::path& path, const fs::path& target) {
  replace(path, [&](const fs::path& temporary) {
    std::error_code error;
    fs::create_symlink(target, temporary, error);
    if (error) fail_write(path, error);
  });
}

void replace_by_copy(const fs::path& path, const fs::path& source) {
  replace(path, [&](const fs::path& temporary) {
    std::error_code error;
    fs::copy_file(source, temporary, error);
    if (error) fail_write(path, error);
  });
}

void replace_by_move(const fs::path& path, const fs::path& source) {
  make_parent(path);
  std::error_code error;
  fs::rename(source, path, error);
  if (error) fail_write(path, error);
}

void require_free_space(const fs::path& folder, uint64_t bytes) {
  std::error_code error;
  fs::path existing = folder;
  while (!fs::exists(existing, error) && existing.has_relative_path()) existing = existing.parent_path();
  const fs::space_info space = fs::space(existing, error);
  if (error || space.capacity == 0 || bytes <= space.available) return;  // Some network file systems report nothing.
  fail(ErrorKind::kFailed, "disk_full",
       "the download needs {} MiB, and {} has {} MiB free; free some space, or set HF_HOME to another disk",
       ceil_div(bytes, kMiB), existing.string(), space.available / kMiB);
}

FileDescriptor lock_file(const fs::path& path, const Heartbeat& while_waiting) {
  while (true) {
    FileDescriptor file = open_for_update(path);
    if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
      if (is_same_file(file, path)) return file;  // Python's filelock may delete a lock as it lets go.
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
      return file;  // This file system has no locks, which is no reason to refuse a download.
    }
    wait_for(std::chrono::milliseconds(100), while_waiting);
  }
}

}  // namespace plimsoll
