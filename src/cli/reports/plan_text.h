#pragma once

// Plans as people read them.

#include <span>
#include <string>

#include "api/planning/survey.h"

namespace plimsoll {

/// The predicted speeds with their intervals.
std::string speed_rows(const PlanReport& plan);
/// The few lines before a run.
std::string plan_summary(const PlanReport& plan);
std::string survey_report(const Survey& survey, bool in_colour);
/// `surveys` are in the order of `ranking`.
std::string comparison_report(std::span<const Survey> surveys, std::string_view ranking);

}  // namespace plimsoll
