#pragma once

// Turns the options of `plan` into a request for the weight search.

#include "api/options/run_options.h"
#include "api/planning/weight_search.h"

namespace plimsoll {

/// `options` must outlive it.
PlanSearchRequest search_request(const RunOptions& options);

}  // namespace plimsoll
