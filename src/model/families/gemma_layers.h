#pragma once

// What Gemma 3 and Gemma 4 have in common.

#include "model/families/decoder.h"

namespace plimsoll {

inline constexpr Name kGemmaWindow{"sliding_window", "attention.sliding_window"};
inline constexpr Name kGemmaNetworkNorm{"pre_feedforward_layernorm", "ffn_norm"};

/// Also sets the embedding's scale and the cap on logits.
Decoder gemma_decoder(SpecBuilder& builder, bool norms_add_one);

/// For each layer, whether it sees only a window.
std::vector<bool> windowed_layers(const ModelConfig& settings, const Decoder& decoder);

/// Layers with a window have a base of their own, and no share in the other layers' scaling.
Rope gemma_rope(const ModelConfig& settings, const Decoder& decoder, int head_width, bool is_windowed);

/// Attention and then a network, each between two norms.
Layer gemma_layer(const Decoder& decoder, const TensorScope& scope, const Attention& attention,
                  const decltype(Block::operation)& network, Name network_norm = kGemmaNetworkNorm);

}  // namespace plimsoll
