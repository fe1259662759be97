#pragma once

// Chooses the file of a repository that is named without :QUANT.

#include <string>

#include "api/options/run_options.h"
#include "hub/model_location.h"

namespace plimsoll {

/// `model`, narrowed by --weights or else by the saved plan.
std::string named_model(const RunOptions& options, const std::string& model);
/// For a command that loads weights: named_model() or, where that leaves a choice, the file in the cache, and failing
/// that the one that `plan` recommends with the same flags.
std::string model_to_load(const RunOptions& options);

}  // namespace plimsoll
