#include "engine/streaming/read_queue.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/disk_file.h"
#include "base/fail.h"

namespace plimsoll {

std::unique_ptr<ReadQueue> open_read_queue(std::span<const ByteSourcePtr> sources, int most_reads) {
  const char* setting = std::getenv("PLIMSOLL_READS");
  const std::string_view method = setting == nullptr ? "" : setting;
  if (!method.empty() && method != "io_uring" && method != "threads" && method != "buffered") {
    fail(ErrorKind::kUsage, "bad_value", "PLIMSOLL_READS is \"{}\"; give io_uring, threads or buffered", method);
  }
  const bool is_direct = std::ranges::all_of(sources, [](const ByteSourcePtr& source) {
    const DiskFile* file = DiskFile::of(*source);
    return file != nullptr && file->direct_descriptor() >= 0;
  });
  if (is_direct && method != "threads") {
    if (std::unique_ptr<ReadQueue> queue = open_uring_queue(most_reads)) return queue;
  }
  if (method == "io_uring") {
    fail(ErrorKind::kFailed, "no_io_uring", "PLIMSOLL_READS asks for io_uring, which cannot be used ({}); unset it",
         is_direct ? std::strerror(errno) : "the model's file system has no direct reads");
  }
  return open_thread_queue(is_direct ? "threads" : "buffered");
}

}  // namespace plimsoll
