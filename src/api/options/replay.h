#pragma once

// Turns a saved plan into the options of a command, and back. One for another engine is saved as our own flags, so that
// the command line's checks hold for it too.

#include <string>
#include <string_view>
#include <vector>

#include "api/options/run_options.h"

namespace plimsoll {

/// Reads the plan that --plan names into `given`. Throws kUsage if it cannot be replayed, or a flag contradicts it.
void adopt_saved_plan(RunOptions& given, const CommandAbilities& command);

/// The flags that fix the machines of `options` and every choice of `plan`, which is for another engine.
std::vector<std::string> replay_flags(RunOptions options, const Plan& plan);

}  // namespace plimsoll
