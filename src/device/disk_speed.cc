#include "device/disk_speed.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <new>

#include "base/arena.h"
#include "base/file_descriptor.h"
#include "base/stopwatch.h"
#include "base/units.h"
#include "device/system_files.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLargestDiskProbe = 128 * kMiB;
constexpr uint64_t kMostTimedBytes = kGiB;
constexpr double kDiskProbeSeconds = 0.4;

/// Large enough for the kernel to split it into several requests at once, and aligned as O_DIRECT needs.
struct alignas(4096) DiskBlock {
  std::array<uint64_t, 4 * kMiB / sizeof(uint64_t)> words;
};
constexpr auto kDiskBlockBytes = static_cast<ssize_t>(sizeof(DiskBlock));

fs::path nearest_existing(const fs::path& wanted) {
  std::error_code ignored;
  fs::path path = fs::absolute(wanted, ignored);
  while (path.has_relative_path() && !fs::exists(path, ignored)) path = path.parent_path();
  return path;
}

Observed<double> disk_fault(std::string_view action, const fs::path& path) {
  const char* cause = errno == EINVAL ? "its file system has no direct reads" : std::strerror(errno);
  return Observed<double>::unavailable(fmt::format("cannot {} {}: {}", action, printable(path.native(), 400), cause));
}

/// Without a name, so that nothing is left behind, however the process ends.
FileDescriptor open_probe_file(const fs::path& folder) {
  FileDescriptor file(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, 0600));
  if (file || errno != EOPNOTSUPP) return file;
  std::string name = folder / ".plimsoll-probe-XXXXXX";
  file = FileDescriptor(::mkostemp(name.data(), O_CLOEXEC));
  if (file && (::unlink(name.c_str()) != 0 || ::fcntl(file.get(), F_SETFL, O_DIRECT) != 0)) return FileDescriptor();
  return file;
}

/// Writes noise, since a file system that compresses would hardly touch the disk for anything else.
bool write_probe_file(int file, DiskBlock& block) {
  const Stopwatch writing;
  uint64_t noise = 1;
  for (uint64_t done = 0; done < kLargestDiskProbe && writing.seconds() < kDiskProbeSeconds; done += sizeof block) {
    for (uint64_t& word : block.words) word = noise = noise * 6364136223846793005U + 1442695040888963407U;
    errno = ENOSPC;  // What a short write means.
    if (::write(file, &block, sizeof block) != kDiskBlockBytes) return false;
  }
  return ::fdatasync(file) == 0;
}

Observed<double> time_direct_reads(int file, DiskBlock& block, const fs::path& path) {
  // A streamed model's slices lie all over its file, so these do too.
  const auto blocks = static_cast<uint64_t>(std::max<off_t>(0, ::lseek(file, 0, SEEK_END))) / sizeof block;
  const uint64_t apart = std::max<uint64_t>(1, blocks / (kMostTimedBytes / sizeof block));
  double seconds = 0;
  uint64_t done = 0;
  while (done < kMostTimedBytes && seconds < kDiskProbeSeconds) {
    const Stopwatch reading;
    const ssize_t count = ::pread(file, &block, sizeof block, static_cast<off_t>(done * apart));
    if (count < 0) return disk_fault("read", path);
    seconds += reading.seconds();
    done += static_cast<uint64_t>(count);
    // Its buffers have just been used as well, and a disk can be slower to fill memory that the CPU has cached.
    const volatile uint64_t* words = block.words.data();
    for (size_t i = 0; i < block.words.size(); i += 8) static_cast<void>(words[i]);
    if (count < kDiskBlockBytes) break;
  }
  if (done < sizeof block) return Observed<double>::unavailable("a file under 4 MiB is too small to time");
  return Observed<double>::available(
      static_cast<double>(done) / seconds / 1e9, ObservationKind::kObservational,
      fmt::format("direct reads of {} from {}", format_bytes(done), printable(path.native(), 400)));
}

/// Empty if the file system cannot be told from others.
fs::path disk_record(const fs::path& path, const fs::path& home) {
  struct stat status {};
  struct statvfs system {};
  if (home.empty() || ::stat(path.c_str(), &status) != 0 || ::statvfs(path.c_str(), &system) != 0) return {};
  return home / "disks-v1" / fmt::format("{:x}-{:x}", system.f_fsid, status.st_dev);
}

}  // namespace

Observed<double> measure_disk_read(const fs::path& folder_or_file) {
  const fs::path path = nearest_existing(folder_or_file);
  const std::string shown = printable(path.native(), 400);
  struct stat status {};
  struct statfs system {};
  if (::stat(path.c_str(), &status) != 0 || ::statfs(path.c_str(), &system) != 0) return disk_fault("examine", path);
  const bool is_folder = S_ISDIR(status.st_mode);
  if (!is_folder && !S_ISREG(status.st_mode))
    return Observed<double>::unsupported(shown + " is not a file or a folder");
  if (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC) {
    return Observed<double>::unsupported(shown + " is in memory, not on a disk");
  }
  if (is_folder && system.f_bavail * static_cast<uint64_t>(system.f_bsize) < 4 * kLargestDiskProbe) {
    return Observed<double>::unavailable(shown + " has too little free space for a probe");
  }
  if (!is_folder && status.st_blocks * 512 < status.st_size / 2) {
    return Observed<double>::unavailable(shown + " is sparse or compressed, so reading it would not time the disk");
  }
  // On huge pages, as the engine's buffers are. Small ones cut a read into so many pieces that it can take twice as
  // long.
  ThreadPool caller(1);
  const Arena buffer(sizeof(DiskBlock), caller);
  auto* block = new (buffer.data()) DiskBlock;
  const FileDescriptor file =
      is_folder ? open_probe_file(path) : FileDescriptor(::open(path.c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC));
  if (is_folder && (!file || !write_probe_file(file.get(), *block))) return disk_fault("write a probe in", path);
  return file ? time_direct_reads(file.get(), *block, path) : disk_fault("open", path);
}

Observed<double> disk_read_speed(const fs::path& folder_or_file, const fs::path& home, bool probe_again) {
  const fs::path path = nearest_existing(folder_or_file);
  const fs::path record = disk_record(path, home);
  // Only a whole line counts, so a record that is damaged or half written is measured again.
  const std::string kept = probe_again ? "" : read_text(record, kKiB);
  if (const uint64_t rate = leading_number(kept).value_or(0); rate > 0 && kept.ends_with(" bytes/s\n")) {
    return Observed<double>::available(static_cast<double>(rate) / 1e9, ObservationKind::kObservational,
                                       "earlier direct reads from the disk of " + printable(path.native(), 400));
  }
  Observed<double> speed = measure_disk_read(path);
  if (speed.has_value() && !record.empty()) {
    std::error_code ignored;
    fs::create_directories(record.parent_path(), ignored);
    const FileDescriptor file(::open(record.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
    const std::string line = fmt::format("{:.0f} bytes/s\n", speed.value() * 1e9);
    if (file && ::write(file.get(), line.data(), line.size()) < 0) fs::remove(record, ignored);
  }
  return speed;
}

}  // namespace plimsoll
