#pragma once

// What people read. Each report is whole lines.

#include <string>

#include "api/planning.h"
#include "cli/measured.h"

namespace plimsoll {

const char* name_of(Finding::Level level);
std::string format_speed(double tokens_per_second);

std::string token_line(std::span<const Token> tokens);
/// The one line after a run.
std::string predicted_beside_measured(const Plan& plan, const Measured& measured);

}  // namespace plimsoll
