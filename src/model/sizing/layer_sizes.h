#pragma once

// These functions give the sizes of a model's layers: of their attention, caches, states and experts.

#include "formats/checkpoint.h"
#include "model/model_sizes.h"
#include "model/model_spec.h"

namespace plimsoll::sizing {

/// The sizes, without parts, of a model that a family has described.
ModelSizes sizes_from_spec(const ModelSpec& spec);

/// The same from the headers alone, for a GGUF file that no family describes.
ModelSizes sizes_from_gguf_headers(const Checkpoint& checkpoint);

}  // namespace plimsoll::sizing
