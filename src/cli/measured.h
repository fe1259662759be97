#pragma once

#include <cstdint>
#include <optional>

namespace plimsoll {

/// What a run took. A figure that could not be taken is empty.
struct Measured {
  double load_ms = 0;
  std::optional<double> prefill_tps;
  std::optional<double> decode_tps;
  uint64_t peak_rss_bytes = 0;
  std::optional<uint64_t> disk_read_bytes;
};

}  // namespace plimsoll
