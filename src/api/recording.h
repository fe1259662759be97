#pragma once

// Makes a run of the history from a plan and its measurements.

#include "api/planning/planned_run.h"
#include "history/run_record.h"
#include "plan/plan.h"
#include "plimsoll/generate_profile.h"

namespace plimsoll {

/// Everything but the source and the measurements, for the workload that the plan predicts. Its `features` are the
/// plan's.
RunRecord record_of(const Model& model, const Device& device, const PlannedRun& run);

/// The same for a run on another engine, of the lengths in `ran`.
RunRecord record_of(const ModelSizes& model_sizes, const Device& device, const ExternalRequest& request,
                    const Plan& plan, const Workload& ran);

/// Where the time of each phase went. A phase that did not run is cleared.
void add_measurements(RunRecord& record, const GenerateProfile& profile);

/// A model's name as the history keeps it: a repository's in full, and of a path or an address only the last part.
std::string recorded_name(const std::string& model);

}  // namespace plimsoll
