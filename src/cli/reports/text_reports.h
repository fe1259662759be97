#pragma once

// Writes the results of runs for people to read. Each report is whole lines.

#include <string>

#include "api/json/json_values.h"
#include "api/measured.h"
#include "api/planning/planned_run.h"
#include "generate/draft/draft_counts.h"
#include "plimsoll/generate_profile.h"

namespace plimsoll {

std::string format_speed(double tokens_per_second);

std::string token_line(std::span<const Token> tokens);
/// The one line after a run.
std::string predicted_beside_measured(const Plan& plan, const Measured& measured);

/// The line that ends a drafted run.
std::string draft_summary(const DraftCounts& counts, uint64_t decoded_tokens);
/// What the passes read and waited for. Empty if the weights were resident.
std::string disk_summary(const GenerateProfile& profile);

}  // namespace plimsoll
