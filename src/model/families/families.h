#pragma once

#include "model/tensor_scope.h"

namespace plimsoll {

// Each fills builder.spec from either format. describe_model.cc maps model types to them.
void describe_deepseek3(SpecBuilder& builder);
void describe_gemma3(SpecBuilder& builder);
void describe_gemma4(SpecBuilder& builder);
void describe_glm4_moe(SpecBuilder& builder);
void describe_gpt2(SpecBuilder& builder);
void describe_gpt_oss(SpecBuilder& builder);
void describe_granite(SpecBuilder& builder);
void describe_lfm2(SpecBuilder& builder);
void describe_llama(SpecBuilder& builder);
void describe_nemotron_h(SpecBuilder& builder);
void describe_phi3(SpecBuilder& builder);
void describe_qwen2(SpecBuilder& builder);
void describe_qwen3(SpecBuilder& builder);
void describe_qwen3_hybrid(SpecBuilder& builder);
void describe_smollm3(SpecBuilder& builder);

}  // namespace plimsoll
