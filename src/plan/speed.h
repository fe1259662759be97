#pragma once

#include "plan/plan.h"

namespace plimsoll {

/// Predicts the workload, shortened to the plan's context. A plan that decodes below `min_tps` no longer fits.
void add_speed(Plan& plan, const Calibration& calibration, Workload workload, std::optional<double> min_tps);

/// The same rates serve every context. A resident plan has not timed the disk, so it leaves out those that need it.
void add_alternative_speeds(Plan& plan, const Calibration& calibration);

}  // namespace plimsoll
