#pragma once

// The steps that the commands share on the way to a loaded model.

#include "api/saved_plan.h"
#include "api/session.h"
#include "cli/arguments.h"
#include "plimsoll/error.h"

namespace plimsoll {

OnDownload show_downloads();
OnLoadProgress show_loading();

WeightCacheOptions weight_cache_options(const Arguments& arguments);

Model open_model(const Arguments& arguments);

/// Adds the user's budget and saved plan to `request`, and plans on this machine.
PlannedRun plan_here(const Arguments& arguments, const Model& model, PlanRequest request, const Workload& workload,
                     TextUse text_use = TextUse::kOnePrompt);

/// Prints the plan's summary. If it does not fit, prints why, and the whole plan under --json, and returns false.
bool announce(const Arguments& arguments, const Model& model, const PlannedRun& run);

/// Refuses, before it is tokenized, a text that no context could hold or whose tokenizing could break the budget.
void check_text_length(const Arguments& arguments, const Model& model, std::string_view text);

constexpr int kDoesNotFitStatus = static_cast<int>(ErrorKind::kDoesNotFit);

}  // namespace plimsoll
