#pragma once

// Picks a kernel variant for each matrix shape, from those that `tune` has timed on this machine.

#include <span>

#include "model/model_spec.h"
#include "program/tuning.h"

namespace plimsoll {

struct KernelTiming {
  MatrixShape shape;
  int batch_class = 0;
  int variant = 0;  ///< The winner; 0 if none beat the noise.
  double gain = 1;
};

/// Whether the variants differ for this weight. Floats have one kernel.
bool has_variants(const Weight& weight);

/// The winner if this very shape was timed. Otherwise what two of the three nearest shapes chose, or else the default.
int best_variant(std::span<const KernelTiming> table, const MatrixShape& shape, int batch_class);

/// Leaves out the shapes that are best with the default.
std::vector<ShapeVariants> best_variants(std::span<const KernelTiming> table, const ModelSpec& spec);

}  // namespace plimsoll
