#pragma once

#include <vector>

#include "base/finding.h"
#include "formats/checkpoint.h"
#include "plimsoll/resource_profile.h"

namespace plimsoll {

struct Inspection {
  ModelResourceProfile profile;
  std::vector<Finding> findings;
  // Tied tensors count once.
  Observed<uint64_t> parameter_count;
  Observed<uint64_t> text_parameter_count;
  Observed<uint64_t> active_parameter_count;
};

/// For a model that we cannot run, what depends on its structure is unavailable, with the reason. A damaged one throws.
Inspection inspect(const Checkpoint& checkpoint);

}  // namespace plimsoll
