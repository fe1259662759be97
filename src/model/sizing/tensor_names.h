#pragma once

// These functions tell from a tensor's name, in either format, what part of a model it is.

#include <string_view>

#include "model/model_sizes.h"

namespace plimsoll::sizing {

/// Several times as many as any model has. It bounds the work that a wild count can cause.
constexpr int kMostLayers = 2048;

/// A part with the place, layer and role that a tensor's name implies. Layers from `layer_count` on are draft layers.
ModelPart part_named(std::string_view name, bool is_matrix, ArtifactFormat format, int layer_count);

/// Stored and loaded, but not learned by gradient: transformers does not count it among the parameters.
bool is_buffer(std::string_view name);
/// Stored by some checkpoints, but computed rather than loaded.
bool is_recomputed(std::string_view name);

}  // namespace plimsoll::sizing
