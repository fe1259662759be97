#pragma once

// Names a model in its plan: its family, size and precision.

#include "api/model.h"
#include "model/model_sizes.h"
#include "plan/plan.h"

namespace plimsoll {

ModelIdentity identity_of(const Model& model);
ModelIdentity identity_of(const ModelSizes& model_sizes, const std::string& name);

}  // namespace plimsoll
