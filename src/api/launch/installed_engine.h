#pragma once

// Finds the installed llama.cpp or vLLM, and asks it what it supports.

#include <optional>
#include <string>
#include <vector>

#include "plan/external/request.h"

namespace plimsoll {

/// Finds the engine's program: at `given`, which may be the program, a sibling of it or their folder, or else on the
/// PATH. Asks llama.cpp for its flags and its devices. vLLM is not asked, since it takes many
/// seconds to answer. One on the PATH that does not answer adds a warning. Throws kUsage if `given` is of no use.
std::optional<InstalledEngine> find_installed_engine(ExternalEngine engine, EngineUse use,
                                                     const std::optional<std::string>& given,
                                                     std::vector<Finding>& findings);

}  // namespace plimsoll
