#pragma once

// Measures this machine's RAM bandwidth for the plans of other engines.

#include <vector>

#include "api/options/run_options.h"
#include "base/finding.h"
#include "device/device.h"

namespace plimsoll {

/// How fast this machine reads its RAM on the threads of `options`, in GB/s: as kept from before, or else measured
/// within `room_bytes`.
Observed<double> measure_host_bandwidth(const RunOptions& options, const Device& device, uint64_t room_bytes,
                                        std::vector<Finding>& findings);

}  // namespace plimsoll
