#include "base/reading_meter.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/units.h"

namespace plimsoll {
namespace {

thread_local ReadingMeter* innermost_meter = nullptr;

}  // namespace

ReadingMeter::ReadingMeter(ReadingCost& cost, uint64_t limit_bytes)
    : cost_(cost), limit_bytes_(limit_bytes), outer_(std::exchange(innermost_meter, this)) {}

ReadingMeter::~ReadingMeter() { innermost_meter = outer_; }

void ReadingMeter::report(std::string_view name, uint64_t kept_bytes, uint64_t passing_bytes) {
  if (innermost_meter == nullptr) return;
  ReadingCost& cost = innermost_meter->cost_;
  cost.kept_bytes += kept_bytes;
  cost.passing_bytes = std::max(cost.passing_bytes, passing_bytes);
  if (cost.peak_bytes() > innermost_meter->limit_bytes_) {
    fail(ErrorKind::kDoesNotFit, "does_not_fit",
         "reading {} takes more than the {} that the budget leaves for it; raise --memory, or shorten the file", name,
         format_bytes(innermost_meter->limit_bytes_));
  }
}

}  // namespace plimsoll
