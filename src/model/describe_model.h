#pragma once

// These functions run a family's description of a checkpoint, which gives its ModelSpec.

#include "formats/checkpoint.h"
#include "model/family.h"
#include "model/tensor_scope.h"

namespace plimsoll {

/// Reads headers only. Throws kBadModel: with a code that starts "unsupported_" for a sound model that we cannot run,
/// and with another for a damaged one.
ModelSpec describe_model(const Checkpoint& checkpoint);

/// The first multi-token-prediction layer of a model that `describe_model` accepts, with that model's embedding and
/// head. Throws kUsage if there is none that we can run.
ModelSpec describe_draft_layer(const Checkpoint& checkpoint);

/// A builder for `family` to describe, whose config has that family's defaults.
SpecBuilder builder_for(const Family& family, const Checkpoint& checkpoint, ModelConfig config);

/// Throws "no_weights" for a file without tensors.
void require_weights(const Checkpoint& checkpoint);

}  // namespace plimsoll
