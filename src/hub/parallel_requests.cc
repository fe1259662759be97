#include "hub/parallel_requests.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <tuple>
#include <vector>

#include "os/threads.h"

namespace plimsoll {

void request_in_parallel(size_t count, const std::function<void(size_t)>& request) {
  constexpr size_t kMostAtOnce = 8;
  std::vector<std::exception_ptr> failures(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      try {
        request(index);
      } catch (...) {
        failures[index] = std::current_exception();
        next = count;
      }
    }
  };

  os::Threads threads;
  // Fewer threads only take longer.
  std::ignore = threads.start(static_cast<int>(std::min(count, kMostAtOnce)) - 1, {}, work);
  work();
  threads.join();

  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace plimsoll
