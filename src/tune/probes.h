#pragma once

#include <span>

#include "kernels/kernel_types.h"
#include "plan/calibration.h"

namespace plimsoll {

/// Times the kernels themselves on made-up data, for about two seconds at most in all. Holds the largest working set
/// and Probe::kThreadBytes for each thread, and gives them back.
Calibration run_probes(std::span<const Probe> probes, const KernelSet& kernels, int threads);

}  // namespace plimsoll
