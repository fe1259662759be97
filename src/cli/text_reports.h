#pragma once

// What people read. Each report is whole lines.

#include <array>
#include <string>

#include "api/planning.h"
#include "cli/measured.h"
#include "model/inspection.h"

namespace plimsoll {

const char* name_of(Finding::Level level);
const char* name_of(KvType type);
std::array<std::pair<const char*, uint64_t>, 6> parts_of(const MemoryPlan& memory);

std::string token_line(std::span<const Token> tokens);
std::string inspection_report(const Inspection& inspection);
std::string device_report(const Device& device, const KernelSet& kernels, const Observed<double>& bandwidth_gbs);
/// The few lines before a run.
std::string plan_summary(const Model& model, const PlannedRun& run);
std::string plan_report(const Model& model, const PlannedRun& run);
/// The one line after a run.
std::string predicted_beside_measured(const Plan& plan, const Measured& measured);

}  // namespace plimsoll
