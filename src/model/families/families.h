#pragma once

#include "model/tensor_scope.h"

namespace plimsoll {

// Each fills builder.spec from either format. describe_model.cc maps model types to them.
void describe_gpt2(SpecBuilder& builder);
void describe_llama(SpecBuilder& builder);
void describe_qwen2(SpecBuilder& builder);
void describe_qwen3(SpecBuilder& builder);

}  // namespace plimsoll
