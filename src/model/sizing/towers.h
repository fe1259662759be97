#pragma once

#include <cstdint>
#include <optional>

#include "model/model_config.h"

namespace plimsoll::sizing {

/// Of the vision and audio towers and their projectors, from the whole config.json. 0 if it has none, and nothing if
/// they are of a kind that is not known.
std::optional<uint64_t> tower_parameters(const ModelConfig& outermost, int text_width);

}  // namespace plimsoll::sizing
