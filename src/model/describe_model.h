#pragma once

#include "formats/checkpoint.h"
#include "model/model_spec.h"

namespace plimsoll {

/// Reads headers only. Throws kBadModel: with a code that starts "unsupported_" for a sound model that we cannot run,
/// and with another for a damaged one.
ModelSpec describe_model(const Checkpoint& checkpoint);

/// The first multi-token-prediction layer of a model that `describe_model` accepts, with that model's embedding and
/// head. Throws kUsage if there is none that we can run.
ModelSpec describe_draft_layer(const Checkpoint& checkpoint);

/// Whether `describe_model` has a family for the model's type. Needs no tensors.
bool engine_knows_architecture(const Checkpoint& checkpoint);

}  // namespace plimsoll
