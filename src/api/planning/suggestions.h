#pragma once

// Lists the models that `plan` compares when it is given none.

#include <vector>

#include "api/planning/model_info.h"

namespace plimsoll {

/// A short list of current models, smallest first, from their shapes alone. Each is named by a repository of its GGUF
/// files, or with `as_safetensors` by its makers' own.
std::vector<ModelInfo> suggested_models(bool as_safetensors);

}  // namespace plimsoll
