#pragma once

// layer_kinds groups a model's layers by their KV cache and recurrent state, for `inspect`.

#include <string_view>
#include <vector>

#include "model/model_sizes.h"

namespace plimsoll {

/// Layers that remember a sequence in the same way. One with both attention and a recurrence is in two of these.
struct LayerKind {
  /// "full", "window", "chunk", "latent", "compressed", "shared_kv", "recurrent", "convolution" or "stateless"
  std::string_view name;
  LayerSizes sizes;  ///< Only what bears on cache and state.
  std::vector<int> layers;
};

/// In the order in which they first occur.
std::vector<LayerKind> layer_kinds(const ModelSizes& model_sizes);

}  // namespace plimsoll
