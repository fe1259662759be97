#pragma once

// Planning one precision of a model, for either kind of engine.

#include "api/planning/survey.h"

namespace plimsoll {

struct Trial {
  Candidate candidate;
  std::string weights_path;
  std::optional<Plan> plan;  ///< For our own engine, until its speed is known.
};

/// Plans the memory. For another engine this completes the candidate.
Trial start_trial(const Subject& subject, Variant variant, EngineChoice engine, const SurveyRequest& request);
/// Adds the speeds of our own engine, and with them the reports.
void finish_trials(std::span<Trial* const> trials, const SurveyRequest& request);

/// Plans again with the address of the variant's own file, which for a listed one takes a request to the hub.
PlanReport addressed_report(Subject& subject, const Variant& variant, ExternalEngine engine,
                            const SurveyRequest& request);

}  // namespace plimsoll
