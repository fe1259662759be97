#include "os/read_queue.h"

#include <algorithm>

#include "base/fail.h"
#include "os/disk_file.h"
#include "os/system_info.h"

namespace plimsoll::os {

std::unique_ptr<ReadQueue> open_read_queue(std::span<const ByteSourcePtr> sources, int most_reads, int threads) {
  const std::string method = environment_variable("PLIMSOLL_READS");
  if (!method.empty() && method != "io_uring" && method != "threads" && method != "buffered") {
    fail(ErrorKind::kUsage, "bad_value", "PLIMSOLL_READS is \"{}\"; give io_uring, threads or buffered", method);
  }
  const bool is_direct = std::ranges::all_of(sources, [](const ByteSourcePtr& source) {
    const DiskFile* file = DiskFile::of(*source);
    return file != nullptr && file->direct_file();
  });
  std::error_code error;
  if (is_direct && method != "threads") {
    if (std::unique_ptr<ReadQueue> queue = open_uring_queue(most_reads, error)) return queue;
  }
  if (method == "io_uring") {
    fail(ErrorKind::kFailed, "no_io_uring", "PLIMSOLL_READS asks for io_uring, which cannot be used ({}); unset it",
         is_direct ? error.message() : "the model's file system has no direct reads");
  }
  return open_thread_queue(is_direct ? "threads" : "buffered", threads);
}

}  // namespace plimsoll::os
