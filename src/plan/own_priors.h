#pragma once

// Written by `bench/tuner.py priors`, from runs on one machine: see docs/tuning.md.

#include "plan/regression.h"

namespace plimsoll {

// clang-format off
inline Prior own_prefill_prior() {
  return {{
      {"kernel", 0.08},
      {"machine", 0.07},
      {"model", 0.06},
      {"noise", 0.06},
      {"shape", 0.04},
      {"work", 0.08},
  }, 1.41, 1.72};
}
inline Prior own_decode_prior() {
  return {{
      {"kernel", 0.08},
      {"machine", 0.07},
      {"model", 0.12},
      {"noise", 0.06},
      {"shape", 0.08},
      {"work", 0.08},
  }, 1.38, 1.93};
}
// clang-format on

}  // namespace plimsoll
