#include "tune/kernel_table.h"

#include <algorithm>
#include <cmath>

namespace plimsoll {

bool has_variants(const Weight& weight) {
  return weight.form == Weight::Form::kMatrix && is_quantized(weight.shape.type);
}

int best_variant(std::span<const KernelTiming> table, const MatrixShape& shape, int batch_class) {
  constexpr size_t kNeighbours = 3;
  // A variant cuts the columns into strips, so rows only break ties.
  const auto distance = [&](const KernelTiming* other) {
    return std::tuple(other->shape.type != shape.type, std::abs(std::log(1.0 * other->shape.columns / shape.columns)),
                      std::abs(std::log(1.0 * other->shape.rows / shape.rows)));
  };
  std::vector<const KernelTiming*> nearest;
  for (const KernelTiming& timing : table) {
    if (timing.batch_class != batch_class) continue;
    if (is_same_shape(timing.shape, shape)) return timing.variant;
    nearest.push_back(&timing);
  }
  std::ranges::stable_sort(nearest, {}, distance);
  nearest.resize(std::min(nearest.size(), kNeighbours));
  for (const KernelTiming* candidate : nearest) {
    const auto agrees = [&](const KernelTiming* other) { return other->variant == candidate->variant; };
    if (std::ranges::count_if(nearest, agrees) >= 2) return candidate->variant;
  }
  return 0;
}

std::vector<ShapeVariants> best_variants(std::span<const KernelTiming> table, const ModelSpec& spec) {
  std::vector<ShapeVariants> shapes;
  if (table.empty()) return shapes;
  for (const Weight& weight : spec.weights) {
    const auto is_known = [&](const ShapeVariants& each) { return is_same_shape(each.shape, weight.shape); };
    if (!has_variants(weight) || std::ranges::any_of(shapes, is_known)) continue;
    ShapeVariants& added = shapes.emplace_back(ShapeVariants{weight.shape});
    for (int batch = 0; batch < kBatchClasses; ++batch)
      added.variants[batch] = best_variant(table, weight.shape, batch);
  }
  std::erase_if(shapes, [](const ShapeVariants& each) { return std::ranges::max(each.variants) == 0; });
  return shapes;
}

}  // namespace plimsoll
