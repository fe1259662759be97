#pragma once

#include "plan/plan.h"

namespace plimsoll {

/// A plan with the memory of the whole process that runs `program`, and no budget yet. Overflow-checked.
Plan size_plan(Program program, const Device& device, const RuntimeNeeds& runtime);

/// What a default budget leaves of the available memory, for the rest of the machine.
uint64_t reserve_of(uint64_t available_bytes);

}  // namespace plimsoll
