#pragma once

// Plans one model, or compares several, without loading any weights.

#include "api/options/run_options.h"
#include "api/planning/weight_search.h"

namespace plimsoll {

struct PlanResult {
  Comparison comparison;  ///< The best first.
  std::string ranking;    ///< That order, in words. Empty if one model was named.
  /// Whole lines for a shell that run the best plan. Empty if it does not fit, or has no weights for our engine.
  std::string commands;

  const PlanSearchResult& best() const { return comparison.results.front(); }
};

/// Of `options.models`, or with none of some current models.
PlanResult search_plans(const RunOptions& options);

}  // namespace plimsoll
