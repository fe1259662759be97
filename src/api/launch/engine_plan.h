#pragma once

// Plans the launch of another engine by `run` or `serve`, and records how it went.

#include <optional>
#include <string>

#include "api/launch/engine_answer.h"
#include "api/options/run_options.h"
#include "api/planning/model_identity.h"
#include "hub/model_location.h"
#include "plan/plan.h"

namespace plimsoll {

struct EnginePlan {
  ExternalRequest request;
  Plan plan;
};

/// The headers and the tokenizer are freed on return, since this process may stay beside the engine's.
EnginePlan plan_for_engine(const RunOptions& options, ExternalEngine engine, EngineUse use, const std::string& name,
                           ModelLocation& location, const std::optional<std::string>& prompt);

/// Throws kUsage if the command is to be started, and could not be as it is.
void check_launch(const RunOptions& options, const Plan& plan);

/// Adds the run to the history. Only llama.cpp's single answers come with their speeds.
void keep_engine_run(const EngineAnswer& answer, const EnginePlan& planned, ModelLocation& location,
                     const ProgressListener& progress);

}  // namespace plimsoll
