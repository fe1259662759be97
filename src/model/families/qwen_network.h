#pragma once

#include "model/families/decoder.h"

namespace plimsoll {

struct QwenNetworkOptions {
  bool has_experts = false;  ///< Some layers may still be dense.
  bool has_shared_expert = false;
  bool normalizes_by_default = true;
};

/// The second block of a layer, dense or a mixture of experts, in Qwen3 and the families after it.
decltype(Block::operation) qwen_network(const ModelConfig& settings, const Decoder& decoder, int index,
                                        const QwenNetworkOptions& options);

}  // namespace plimsoll
