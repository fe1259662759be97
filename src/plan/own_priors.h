#pragma once

// Written by `bench/tuner.py priors`, from runs on one machine: see docs/history.md.

#include "plan/regression.h"

namespace plimsoll {

// clang-format off
inline Prior own_prefill_prior() {
  return {{
      {"kernel", 0.08},
      {"machine", 0.07},
      {"model", 0.06},
      {"noise", 0.06},
      {"shape", 0.08},
      {"work", 0.08},
  }, 2.1, 1.76};
}
inline Prior own_decode_prior() {
  return {{
      {"kernel", 0.16},
      {"machine", 0.07},
      {"model", 0.12},
      {"noise", 0.12},
      {"shape", 0.08},
      {"work", 0.08},
  }, 1.24, 1.44};
}
// clang-format on

}  // namespace plimsoll
