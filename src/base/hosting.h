#pragma once

// Tells whether Plimsoll runs as a library inside another program.

#include <atomic>

namespace plimsoll {

/// Set by the library. The process is then someone else's: its terminal is not ours to write to, and the memory that it
/// holds is not ours to count.
inline std::atomic<bool> is_hosted = false;

}  // namespace plimsoll
