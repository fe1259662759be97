#pragma once

// Finds what limited a profiled phase, and says so in words.

#include <string>

#include "tune/phase_analysis.h"

namespace plimsoll {

enum class Bottleneck { kMemoryBandwidth, kCompute, kAttention, kDisk, kDispatch };

/// "memory_bandwidth", "compute", "attention", "disk" or "dispatch".
const char* name_of(Bottleneck bottleneck);

struct Diagnosis {
  Bottleneck bottleneck = Bottleneck::kDispatch;
  double share_of_time = 0;
  std::string text;  ///< Whole sentences.
};

/// Names what took most of a phase's measured time, and how near its limit that ran.
Diagnosis diagnose(const PhaseAnalysis& phase);

}  // namespace plimsoll
