#pragma once

#include <array>
#include <cstddef>

// NVIDIA's management library, which comes with its driver. The structs are plain bytes, so that they can cross a pipe.

namespace plimsoll {

using NvmlText = std::array<char, 96>;

/// What the driver would not say stays 0.
struct NvmlCard {
  NvmlText error{};  ///< Why the card cannot be read, if so.
  NvmlText name{};
  NvmlText uuid{};
  struct Memory {
    unsigned long long total, free, used;
  } memory{};
  struct Utilization {
    unsigned gpu, memory;
  } percent{};
  bool has_utilization = false;
  bool partitioned = false;  ///< By MIG.
  int major = 0;
  int minor = 0;
  unsigned cores = 0;
  unsigned core_mhz = 0;
  unsigned bus_bits = 0;
  unsigned memory_mhz = 0;
};

struct NvmlReport {
  NvmlText error{};  ///< Empty too if there is no driver.
  size_t count = 0;
  std::array<NvmlCard, 64> cards{};
};

/// Loads the library for good, so it is for a child process. Cards that this user may not open are left out, as CUDA
/// leaves them out.
void read_nvml(NvmlReport& report);

}  // namespace plimsoll
