#pragma once

#include <cstdint>
#include <string>

#include "model/inspection.h"

namespace plimsoll {

/// Describes a model's sizes for a person, with the cache for one sequence of `context` tokens.
std::string sizes_report(const Inspection& inspection, uint64_t context);

}  // namespace plimsoll
