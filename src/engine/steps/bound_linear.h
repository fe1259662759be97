#pragma once

#include "engine/steps/pass.h"

namespace plimsoll {

/// A Linear with its weights, kernel and input at hand, for any thread to compute a panel of.
class BoundLinear {
 public:
  BoundLinear() = default;
  BoundLinear(const Pass& pass, const Linear& linear, const Operand& input);

  int panels() const { return panels_; }
  /// The least number of panels worth handing to another thread.
  int grain() const;
  /// Writes kPanelRows results, bias included, for each row of the input.
  void compute(int panel, int thread, float* out, size_t out_stride) const;

 private:
  const Pass* pass_ = nullptr;
  PanelKernel kernel_ = nullptr;
  PanelTask task_{};
  const float* bias_ = nullptr;
  uint64_t panel_bytes_ = 0;
  int panels_ = 0;
  int matrix_rows_ = 0;
};

}  // namespace plimsoll
