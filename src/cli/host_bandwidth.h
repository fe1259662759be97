#pragma once

#include <vector>

#include "base/finding.h"
#include "cli/arguments.h"
#include "device/device.h"

namespace plimsoll {

/// How fast this machine reads its RAM on the threads of `arguments`, in GB/s: as kept from before, or else measured
/// within `room_bytes`.
Observed<double> measure_host_bandwidth(const Arguments& arguments, const Device& device, uint64_t room_bytes,
                                        std::vector<Finding>& findings);

}  // namespace plimsoll
