#pragma once

// What people read. Each report is whole lines.

#include <string>

#include "api/planning.h"
#include "cli/measured.h"
#include "plimsoll/generate_profile.h"

namespace plimsoll {

const char* name_of(Finding::Level level);
std::string format_speed(double tokens_per_second);

std::string token_line(std::span<const Token> tokens);
/// The one line after a run.
std::string predicted_beside_measured(const Plan& plan, const Measured& measured);

/// Of decode, or of prefill if that is all that ran. Nothing unless there was a cache of experts.
std::optional<double> expert_hit_rate(const GenerateProfile& profile);
/// What the passes read and waited for. Empty if the weights were resident.
std::string disk_summary(const GenerateProfile& profile);

}  // namespace plimsoll
