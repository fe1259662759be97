#pragma once

// Each adds all the layers of one kind of model, and what only that kind has outside them.

#include "model/sizing/outline.h"

namespace plimsoll::sizing {

/// Attention, then a dense network or experts, as the family's Traits say.
void outline_ordinary(Outline& outline);
void outline_deepseek(Outline& outline);
void outline_deepseek4(Outline& outline);
void outline_falcon(Outline& outline);
void outline_gemma4(Outline& outline);
void outline_gpt2(Outline& outline);
void outline_gpt_oss(Outline& outline);
void outline_llama4(Outline& outline);
void outline_nemotron_nas(Outline& outline);

void outline_granite_hybrid(Outline& outline);
void outline_lfm2(Outline& outline);
void outline_nemotron_h(Outline& outline);
void outline_qwen_hybrid(Outline& outline);

}  // namespace plimsoll::sizing
