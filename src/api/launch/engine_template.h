#pragma once

// Tells another engine's command what it must know of a model's chat template.

#include "formats/checkpoint.h"
#include "plan/external/request.h"

namespace plimsoll {

/// Sets `model.chat_template` and `model.first_prompt`, as far as the template can be read and rendered.
void describe_chat_template(const Checkpoint& checkpoint, EngineModel& model);

}  // namespace plimsoll
