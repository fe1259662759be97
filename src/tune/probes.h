#pragma once

// Times the kernels on made-up data, and tells whether other programs took the CPU meanwhile.

#include <map>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/kernels/kernel_types.h"
#include "plan/calibration.h"

namespace plimsoll {

struct ProbeResult {
  /// An idle machine gives over 0.95, and one busy program beside two threads on two CPUs about 0.67.
  static constexpr double kUndisturbedShare = 0.85;

  double rate = 0;
  double cpu_share = 1;  ///< The CPU time that the threads had, over what they would have had alone.

  bool is_disturbed() const { return cpu_share < kUndisturbedShare; }
};

/// By Probe::key.
using ProbeResults = std::map<std::string, ProbeResult>;

/// Threads beyond `cpus_at_once` wait for each other or for a quota, and not for other programs.
double share_of_cpu(double cpu_seconds, double wall_seconds, int threads, double cpus_at_once);

/// The median of the undisturbed samples if they are a third of all, and else of all, with their mean share.
ProbeResult median_result(std::span<const ProbeResult> samples);

/// Takes `samples` of 8 ms of each probe, or with 0 as many as about two seconds in all allow. Holds the largest
/// working set and Probe::kThreadBytes for each thread, and gives them back.
ProbeResults run_probes(std::span<const Probe> probes, const KernelSet& kernels, int threads, double cpus_at_once,
                        int samples = 0);

}  // namespace plimsoll
