#pragma once

// A plan against the system's limits on mappings, threads and files.

#include "plan/plan.h"

namespace plimsoll {

/// The highest peak at which the system refuses no mapping, whatever the budget. UINT64_MAX without such a limit.
uint64_t mappable_bytes(const Device& device, const RuntimeNeeds& runtime, const PlanRequest& request);

/// An error if the system would refuse a thread or a file that the run of `program` needs.
std::optional<Finding> lack_of_threads_or_files(const Program& program, const Device& device,
                                                const RuntimeNeeds& runtime, const PlanRequest& request);

}  // namespace plimsoll
