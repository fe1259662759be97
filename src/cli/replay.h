#pragma once

// --plan: a saved plan as the arguments of a command. One for another engine is saved as our own flags, so that the
// command line's checks hold for it too.

#include <string>
#include <string_view>
#include <vector>

#include "cli/arguments.h"

namespace plimsoll {

struct PlanReport;

/// `given`, with the plan that --plan names. Throws kUsage if it cannot be replayed, or a flag contradicts it.
Arguments with_saved_plan(Arguments given, std::string_view command);

/// The flags that fix the machines of `arguments` and every choice of `plan`, which is for another engine.
std::vector<std::string> replay_flags(Arguments arguments, const PlanReport& plan);

}  // namespace plimsoll
