#pragma once

// Counts the memory that a model's headers and config take to read. Their sizes are known only once they are open.

#include <cstdint>
#include <string_view>

namespace plimsoll {

struct ReadingCost {
  uint64_t kept_bytes = 0;     ///< By all that was read, together.
  uint64_t passing_bytes = 0;  ///< The most that one reading took besides.

  uint64_t peak_bytes() const { return kept_bytes + passing_bytes; }
};

/// While it lives, it adds up what readers on this thread report. Without one, their reports do nothing.
class ReadingMeter {
 public:
  /// A report that takes the peak past `limit_bytes` throws kDoesNotFit.
  explicit ReadingMeter(ReadingCost& cost, uint64_t limit_bytes = UINT64_MAX);
  ReadingMeter(const ReadingMeter&) = delete;
  ReadingMeter& operator=(const ReadingMeter&) = delete;
  ~ReadingMeter();

  /// The reader of `name` is about to keep `kept_bytes` more, and to hold `passing_bytes` in all until it returns.
  static void report(std::string_view name, uint64_t kept_bytes, uint64_t passing_bytes);

 private:
  ReadingCost& cost_;
  uint64_t limit_bytes_;
  ReadingMeter* outer_;
};

}  // namespace plimsoll
