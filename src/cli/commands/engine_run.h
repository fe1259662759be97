#pragma once

// Starts another engine for `run` and `serve`, and prints what it does.

#include "api/launch/engine_plan.h"
#include "cli/arguments.h"

namespace plimsoll {

/// Plans, downloads if need be, and launches. Returns the exit status.
int run_on_engine(Arguments arguments, ExternalEngine engine);

/// Announces the plan and fetches the model. With --emit it prints the command instead, and returns false.
bool prepare_launch(const Arguments& arguments, EnginePlan& planned, ModelLocation& location);

}  // namespace plimsoll
