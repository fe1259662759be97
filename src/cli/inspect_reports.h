#pragma once

#include <cstdint>
#include <string>

#include "model/inspection.h"

namespace plimsoll {

/// Both give the cache for one sequence of `context` tokens.
void print_sizes_json(const Inspection& inspection, uint64_t context);
std::string sizes_report(const Inspection& inspection, uint64_t context);

}  // namespace plimsoll
