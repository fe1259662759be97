#pragma once

#include "formats/checkpoint.h"
#include "model/model_spec.h"

namespace plimsoll {

/// Reads headers only. Throws kBadModel: with a code that starts "unsupported_" for a sound model that we cannot run,
/// and with another for a damaged one.
ModelSpec describe_model(const Checkpoint& checkpoint);

}  // namespace plimsoll
