#pragma once

// The blocks that many families share. Each adds to the outline's current layer.

#include "model/sizing/outline.h"

namespace plimsoll::sizing {

/// Sets the layer's heads, widths and window from the usual settings.
void read_heads(Outline& outline);
/// The projections and norms for the layer's heads.
void add_attention(Outline& outline, std::string_view module = "self_attn", bool has_values = true);
/// DeepSeek's, with its indexer if it has one.
void add_latent_attention(Outline& outline);
/// Sets the sizes of the state too.
void add_convolution(Outline& outline, Checked channels, int taps, bool bias);

enum class Gate { kWith, kWithout };
void add_network(Outline& outline, std::string_view module, int hidden, Gate gate = Gate::kWith);
/// With their router. `width` is that of the experts' input, if it is not the model's.
void add_experts(Outline& outline, std::string_view module, int hidden, Gate gate = Gate::kWith, int width = 0);
/// Routed and shared experts if the settings give this layer some, and else the dense network.
void add_network_or_experts(Outline& outline);

}  // namespace plimsoll::sizing
