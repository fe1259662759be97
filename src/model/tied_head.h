#pragma once

// check_tied_head verifies that a head which is tied to the embedding is not stored with other values.

#include "formats/checkpoint.h"
#include "model/model_spec.h"

namespace plimsoll {

/// Some checkpoints tie the head to the embedding and store it as well. In a fine-tune the two may have drifted apart,
/// which no header shows. This compares samples of them, and throws kBadModel if they differ.
void check_tied_head(const ModelSpec& spec, const Checkpoint& checkpoint);

}  // namespace plimsoll
