#include "os/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/arithmetic.h"
#include "base/units.h"
#include "os/memory.h"

namespace plimsoll::os {

Arena::Arena(uint64_t bytes, ThreadPool& pool, uint64_t filled_bytes) {
  constexpr uint64_t kHugePage = 2 * kMiB;
  const uint64_t page = page_size();
  bytes_ = round_up(std::max<uint64_t>(bytes, 1), page);

  void* mapped = ::mmap(nullptr, bytes_ + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    fail(ErrorKind::kDoesNotFit, "out_of_memory", "the system refused {} of memory ({}); lower --ctx or --memory",
         format_bytes(bytes), std::strerror(errno));
  }
  const uint64_t skipped = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  data_ = static_cast<std::byte*>(mapped) + skipped;
  if (skipped > 0) ::munmap(mapped, skipped);
  ::munmap(data_ + bytes_, kHugePage - skipped);
  ::madvise(data_, bytes_, MADV_HUGEPAGE);

  const uint64_t first_piece = filled_bytes / kHugePage;
  pool.for_each(static_cast<int>(ceil_div(bytes_, kHugePage) - first_piece), 1, [&](int index, int /*thread*/) {
    const uint64_t piece = first_piece + index;
    const uint64_t end = std::min(bytes_, (piece + 1) * kHugePage);
    for (uint64_t offset = piece * kHugePage; offset < end; offset += page) data_[offset] = std::byte{0};
  });
}

Arena::~Arena() { ::munmap(data_, bytes_); }

}  // namespace plimsoll::os
