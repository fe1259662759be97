#pragma once

// `inspect` reports a checkpoint's sizes and findings, whether or not our engine runs it.

#include <string_view>
#include <vector>

#include "base/finding.h"
#include "formats/checkpoint.h"
#include "model/model_sizes.h"
#include "plimsoll/resource_profile.h"

namespace plimsoll {

struct Inspection {
  ModelResourceProfile profile;
  std::vector<Finding> findings;
  // Tied tensors count once.
  Observed<uint64_t> parameter_count;
  Observed<uint64_t> text_parameter_count;
  Observed<uint64_t> active_parameter_count;
  Observed<ModelSizes> model_sizes;
};

/// What cannot be understood is unavailable, with the reason. A damaged model throws.
/// With a `recipe` (see `with_weights`), the sizes are estimated for that precision instead.
Inspection inspect(const Checkpoint& checkpoint, std::string_view recipe = {});

}  // namespace plimsoll
