#pragma once

// Writes a model's sizes as JSON.

#include "api/inspect_model.h"
#include "base/json.h"

namespace plimsoll {

Json inspect_json(const InspectResult& result);

}  // namespace plimsoll
