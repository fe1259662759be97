#pragma once

#include <cstddef>

#include "model/weight.h"

namespace plimsoll {

/// Where steps get their weights, in the run-time encoding. Only the thread that drives the pass calls it.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  /// A hint that `weight` is needed soon.
  virtual void prefetch(WeightId weight) = 0;
  /// The bytes stay in place until release().
  virtual const std::byte* acquire(WeightId weight) = 0;
  /// Ends every acquisition; called after each step.
  virtual void release() = 0;
};

}  // namespace plimsoll
