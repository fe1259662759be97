#pragma once

// add_stored_parts sorts a checkpoint's stored tensors into the parts of its ModelSizes.

#include "formats/checkpoint.h"
#include "model/model_sizes.h"

namespace plimsoll::sizing {

/// Sets `parts` and `tied` from the tensors' headers. `layers` must be there already.
void add_stored_parts(const Checkpoint& checkpoint, ModelSizes& model_sizes);

}  // namespace plimsoll::sizing
