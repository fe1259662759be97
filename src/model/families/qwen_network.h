#pragma once

// These functions describe the feed-forward block and the vision tower that the Qwen families share.

#include "model/families/decoder.h"
#include "model/sizing/towers.h"

namespace plimsoll {

struct QwenNetworkOptions {
  bool has_experts = false;  ///< Some layers may still be dense.
  bool has_shared_expert = false;
  bool normalizes_by_default = true;
};

/// The second block of a layer, dense or a mixture of experts, in Qwen3 and the families after it.
Operation qwen_network(const ModelConfig& config, const Decoder& decoder, int index, const QwenNetworkOptions& options);

/// The parameters of the vision tower of Qwen3-VL and the families after it.
Checked qwen3_tower(const Tower& tower);

}  // namespace plimsoll
