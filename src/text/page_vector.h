#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <new>
#include <vector>

#include "base/arithmetic.h"

namespace plimsoll {

/// Takes large blocks straight from the system. Capacity that is never written costs no memory, so a table can be
/// reserved for its largest size and never copied, and a freed one does not linger in the heap.
template <class T>
struct PageAllocator {
  using value_type = T;
  static constexpr size_t kSmallBytes = 16 * kKiB;

  PageAllocator() = default;
  template <class Other>
  explicit PageAllocator(const PageAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) {
    const size_t bytes = count * sizeof(T);
    if (bytes <= kSmallBytes) return static_cast<T*>(::operator new(bytes));
    void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_NOHUGEPAGE
    ::madvise(pages, bytes, MADV_NOHUGEPAGE);
#endif
    return static_cast<T*>(pages);
  }

  void deallocate(T* block, size_t count) {
    if (count * sizeof(T) <= kSmallBytes) {
      ::operator delete(block);
    } else {
      ::munmap(block, count * sizeof(T));
    }
  }

  bool operator==(const PageAllocator&) const = default;
};

template <class T>
using PageVector = std::vector<T, PageAllocator<T>>;

/// The pages under the elements of vectors that have never shrunk.
template <class... T>
uint64_t page_bytes(const PageVector<T>&... vectors) {
  const auto page = static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
  return (round_up(vectors.size() * sizeof(T), page) + ...);
}

}  // namespace plimsoll
