#pragma once

// Reports the memory and the disk reads that this process has used. None of these allocates, so asking does not change
// the answer.

#include <cstdint>
#include <optional>

namespace plimsoll::os {

/// The kernel's VmHWM. Where there is none, getrusage's peak, which may be the parent's.
uint64_t peak_resident_bytes();

/// The kernel's VmRSS. Where there is none, the peak.
uint64_t resident_bytes();

/// The kernel's VmData and VmStk: private memory that is mapped, touched or not.
std::optional<uint64_t> mapped_data_bytes();

/// What was fetched from storage, not counting the file cache. Nothing if the kernel does not keep the count.
std::optional<uint64_t> disk_read_bytes();

}  // namespace plimsoll::os
