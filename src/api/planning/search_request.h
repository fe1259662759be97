#pragma once

// The command line's flags as a request for a survey.

#include "api/options/run_options.h"
#include "api/planning/weight_search.h"

namespace plimsoll {

/// `options` must outlive it.
PlanSearchRequest search_request(const RunOptions& options);

}  // namespace plimsoll
