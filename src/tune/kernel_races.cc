#include "tune/kernel_races.h"

#include <fmt/format.h>

#include <algorithm>

namespace plimsoll {
namespace {

struct LinearsOf {
  std::vector<Linear> operator()(const ProjectStep& step) const {
    std::vector<Linear> linears(step.products.size());
    std::ranges::transform(step.products, linears.begin(), &ProjectStep::Product::linear);
    return linears;
  }
  std::vector<Linear> operator()(const HeadProjectStep& step) const { return {step.linear}; }
  std::vector<Linear> operator()(const ExpandStep& step) const { return {step.network.gate, step.network.up}; }
  std::vector<Linear> operator()(const ExpertsExpandStep& step) const { return (*this)(step.expand); }
  std::vector<Linear> operator()(const ExpertsReduceStep& step) const { return {step.down}; }
  std::vector<Linear> operator()(const auto& /*step*/) const { return {}; }
};

}  // namespace

KernelRaces::KernelRaces(const Program& program, Tuning& live, int tokens) : program_(program), live_(live) {
  live_.kernels.clear();
  for (const Step& step : program.steps) {
    if (tokens > 1 && step.logit_rows_only) {  // It gets one row, whatever the batch.
      by_step_.push_back(nullptr);
      continue;
    }
    std::string key = std::to_string(step.operation.index());
    std::vector<MatrixShape> shapes;
    for (const Linear& linear : std::visit(LinearsOf{}, step.operation)) {
      if (!linear) continue;
      const Weight& weight = program.spec->weights[linear.weight];
      const MatrixShape& shape = weight.shape;
      key += fmt::format(" {} {} {}", type_info(shape.type).name, shape.rows, shape.columns);
      const auto is_this = [&](const MatrixShape& other) { return is_same_shape(shape, other); };
      if (!has_variants(weight) || std::ranges::any_of(shapes, is_this)) continue;
      shapes.push_back(shape);
      if (std::ranges::none_of(live_.kernels, is_this, &ShapeVariants::shape)) live_.kernels.push_back({shape});
    }
    by_step_.push_back(shapes.empty() ? nullptr : &entries_.try_emplace(key, Entry{shapes}).first->second);
  }
}

bool KernelRaces::is_over() const {
  return std::ranges::all_of(entries_, [](const auto& entry) { return entry.second.race.is_over(); });
}

void KernelRaces::step_ended(const Step& step, std::span<const Span> /*spans*/, double seconds,
                             const PhaseProfile& /*profile*/) {
  const auto is_racing = [&](size_t index) {
    return index < by_step_.size() && by_step_[index] != nullptr && !by_step_[index]->race.is_over();
  };
  const auto index = static_cast<size_t>(&step - program_.steps.data());
  // A pass begins with its embedding, so every step with matrices has had its variant set below.
  if (is_racing(index)) {
    by_step_[index]->race.add(seconds, progress_);
    by_step_[index]->seconds += seconds;
  }
  const int variant = is_racing(index + 1) ? by_step_[index + 1]->race.arm() : 0;
  for (ShapeVariants& each : live_.kernels) each.variants.fill(variant);
}

std::vector<KernelRaces::Result> KernelRaces::results() const {
  std::vector<const Entry*> decided;
  for (const auto& [key, entry] : entries_) {
    if (entry.race.is_decided()) decided.push_back(&entry);
  }
  std::ranges::sort(decided, std::ranges::greater(), &Entry::seconds);
  std::vector<Result> results;
  results.reserve(decided.size());
  for (const Entry* entry : decided) results.push_back({entry->shapes, entry->race.outcome()});
  return results;
}

}  // namespace plimsoll
