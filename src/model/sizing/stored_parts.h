#pragma once

#include "formats/checkpoint.h"
#include "model/footprint.h"

namespace plimsoll::sizing {

/// Sets `parts` and `tied` from the tensors' headers. `layers` must be there already.
void add_stored_parts(const Checkpoint& checkpoint, Footprint& footprint);

}  // namespace plimsoll::sizing
