#pragma once

#include "formats/checkpoint.h"
#include "model/footprint.h"

namespace plimsoll::sizing {

/// A GGUF model's footprint without its parts.
Footprint read_gguf_layers(const Checkpoint& checkpoint);

}  // namespace plimsoll::sizing
