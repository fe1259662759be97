#pragma once

// Plans as JSON. Scripts and saved plans depend on these fields: add to them, but never rename one.

#include <span>

#include "api/survey.h"
#include "base/json.h"

namespace plimsoll {

Json estimate_json(const std::optional<Estimate>& estimate);
Json plan_json(const PlanReport& plan);

void print_plan_json(const PlanReport& plan);
/// The chosen plan, with the other precisions.
void print_survey_json(const Survey& survey);
/// The surveys are in the order of `ranking`.
void print_comparison_json(const Comparison& comparison, std::string_view ranking);

}  // namespace plimsoll
