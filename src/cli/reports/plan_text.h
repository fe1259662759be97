#pragma once

// Writes plans for people to read.

#include <span>
#include <string>

#include "api/planning/weight_search.h"

namespace plimsoll {

/// The predicted speeds with their intervals.
std::string speed_rows(const Plan& plan);
/// The few lines before a run.
std::string plan_summary(const Plan& plan);
std::string search_report(const PlanSearchResult& result, bool in_colour);
/// `results` are in the order of `ranking`.
std::string comparison_report(std::span<const PlanSearchResult> results, std::string_view ranking);

}  // namespace plimsoll
