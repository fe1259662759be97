#pragma once

// Reads a model's sizes from its headers.

#include "api/options/run_options.h"
#include "model/inspection.h"

namespace plimsoll {

struct InspectResult {
  Inspection inspection;
  uint64_t context = 0;  ///< That a report sizes one sequence's cache for.
};

InspectResult inspect_sizes(const RunOptions& options);

}  // namespace plimsoll
