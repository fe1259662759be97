#pragma once

// Starting guesses, not fitted. A machine's own runs replace them.

#include "plan/regression.h"

namespace plimsoll {

// clang-format off
inline Prior own_prefill_prior() {
  return {{{"kernel", 0.04}, {"machine", 0.07}, {"model", 0.03}, {"noise", 0.03}, {"shape", 0.08}, {"work", 0.08}}, 1.645, 1.645};
}
inline Prior own_decode_prior() {
  return {{{"kernel", 0.04}, {"machine", 0.07}, {"model", 0.03}, {"noise", 0.03}, {"shape", 0.08}, {"work", 0.08}}, 1.645, 1.645};
}
// clang-format on

}  // namespace plimsoll
