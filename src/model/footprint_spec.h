#pragma once

#include "model/footprint.h"
#include "model/model_spec.h"

namespace plimsoll {

/// A stand-in for a model whose tensors we have not seen, to plan with and never to load: lowered, it has about the
/// weights, cache, scratch and work of the real one. Any footprint has one; `Footprint::family` says whether we run it.
ModelSpec approximate_spec(const Footprint& footprint);

}  // namespace plimsoll
