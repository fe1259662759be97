#pragma once

// Opens the model that the options name, and plans its run on this machine.

#include "api/options/run_options.h"
#include "api/planning/planned_run.h"
#include "api/planning/saved_plan.h"

namespace plimsoll {

WeightCacheOptions weight_cache_options(const RunOptions& options);

Model open_model(const RunOptions& options);

/// Adds the user's budget and saved plan to `request`, and plans on this machine.
PlannedRun plan_here(const RunOptions& options, const Model& model, PlanRequest request, const Workload& workload,
                     TextUse text_use = TextUse::kOnePrompt);

/// Why a plan does not fit, and what would.
std::string shortfall_of(const Model& model, const PlannedRun& run);

/// For work that knows how much context it uses, and so holds no more than that.
PlanRequest request_for_workload(const RunOptions& options, const Workload& workload);

/// Refuses, before it is tokenized, a text that no context could hold or whose tokenizing could break the budget.
void check_text_length(const RunOptions& options, const Model& model, std::string_view text);

}  // namespace plimsoll
