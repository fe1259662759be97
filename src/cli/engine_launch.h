#pragma once

// What `run` and `serve` do before they start another engine.

#include <optional>
#include <string>

#include "api/plan_report.h"
#include "cli/arguments.h"
#include "external/external_plan.h"
#include "hub/model_location.h"

namespace plimsoll {

struct EnginePlan {
  ExternalRequest request;
  ExternalPlan plan;
  PlanReport report;
};

/// The headers and the tokenizer are freed on return, since this process may stay beside the engine's.
EnginePlan plan_for_engine(const Arguments& arguments, ExternalEngine engine, EngineUse use, const std::string& name,
                           ModelLocation& location, const std::optional<std::string>& prompt);

/// Says why the plan does not fit, and returns the exit status.
int refuse_launch(const Arguments& arguments, const PlanReport& report);

/// Throws kUsage if the command is to be started, and could not be as it is.
void check_launch(const Arguments& arguments, const ExternalPlan& plan);

/// Announces the plan and fetches the model. With --emit it prints the command instead, and returns false.
bool prepare_launch(const Arguments& arguments, EnginePlan& planned, ModelLocation& location);

}  // namespace plimsoll
