#pragma once

// Checks a plan against the system's limits on mappings, threads and files.

#include "plan/own_rules.h"

namespace plimsoll {

/// The highest peak at which the system refuses no mapping, whatever the budget. UINT64_MAX without such a limit.
uint64_t mappable_bytes(const Device& device, const RuntimeNeeds& runtime, const PlanRequest& request);

/// An error if the system would refuse a thread, a file or the stack that the run of `program` needs.
std::optional<Finding> exceeded_limit(const Program& program, const Device& device, const RuntimeNeeds& runtime,
                                      const PlanRequest& request);

}  // namespace plimsoll
