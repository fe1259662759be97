#pragma once

#include "formats/checkpoint.h"
#include "model/model_sizes.h"

namespace plimsoll::sizing {

/// A GGUF model's footprint without its parts.
ModelSizes read_gguf_layers(const Checkpoint& checkpoint);

}  // namespace plimsoll::sizing
