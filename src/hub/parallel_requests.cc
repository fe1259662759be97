#include "hub/parallel_requests.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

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

  std::vector<std::thread> threads;
  threads.reserve(kMostAtOnce);
  for (size_t i = 1; i < std::min(count, kMostAtOnce); ++i) {
    try {
      threads.emplace_back(work);
    } catch (const std::system_error&) {
      break;  // Fewer threads only take longer.
    }
  }
  work();
  for (std::thread& thread : threads) thread.join();

  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace plimsoll
