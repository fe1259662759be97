#pragma once

// Draws the profile page's charts as inline SVG. A mark's colour comes from its class: c0, c1 and so on, in the order
// of the parts.

#include <string>

#include "cli/profile/report.h"

namespace plimsoll {

/// Each part's operations a second against its operations a byte, under the machine's limits.
std::string roofline_chart(const ProfileReport& report);
/// A stacked column for each layer.
std::string layer_chart(const PhaseAnalysis& phase);
/// The parts of the planned peak side by side, and a mark at the measured one.
std::string memory_chart(const MemoryPlan& memory, uint64_t measured_peak_bytes);

}  // namespace plimsoll
