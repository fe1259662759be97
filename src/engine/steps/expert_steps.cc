// Mixtures of experts. Tokens are grouped by expert, so that a batch reads and unpacks each expert once.

#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "engine/steps/bound_linear.h"

namespace plimsoll {
namespace {

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

void score_experts(Routing::Score score, std::span<float> values) {
  if (score == Routing::Score::kSigmoid) {
    for (float& value : values) value = 1 / (1 + std::exp(-value));
    return;
  }
  const float highest = std::ranges::max(values);
  float total = 0;
  for (float& value : values) total += value = std::exp(value - highest);
  for (float& value : values) value /= total;
}

/// Rules the highest one out, and returns it.
int take_best(std::span<float> merits) {
  const auto best = std::ranges::max_element(merits);
  *best = kRuledOut;
  return static_cast<int>(best - merits.begin());
}

void rule_out_weak_groups(const Routing& routing, std::span<float> merits, std::span<float> group_merits) {
  const size_t size = routing.experts / routing.groups;
  for (int group = 0; group < routing.groups; ++group) {
    float best = kRuledOut;
    float second = kRuledOut;
    for (const float merit : merits.subspan(group * size, size)) {
      second = std::max(second, std::min(best, merit));
      best = std::max(best, merit);
    }
    group_merits[group] = std::max(best + second, std::numeric_limits<float>::lowest());
  }
  for (int i = 0; i < routing.groups_used; ++i) take_best(group_merits);
  for (int group = 0; group < routing.groups; ++group) {
    if (group_merits[group] != kRuledOut) std::ranges::fill(merits.subspan(group * size, size), kRuledOut);
  }
}

/// A counting sort, which keeps each expert's tokens in order.
void sort_by_expert(const Assignments& assignments, const Pass& pass) {
  const std::span starts(pass.row<int32_t>(assignments.starts, 0), assignments.experts + 1);
  std::ranges::fill(starts, 0);
  for (int row = 0; row < pass.rows; ++row) {
    for (int i = 0; i < assignments.used; ++i) ++starts[pass.row<int32_t>(assignments.choices, row)[i]];
  }
  auto* active = pass.row<int32_t>(assignments.active, 0);
  active[0] = 0;
  for (int expert = 0; expert < assignments.experts; ++expert) {
    if (starts[expert] > 0) active[++active[0]] = expert;
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());  // Ends for now; each pair moves its own down.
  for (int row = pass.rows - 1; row >= 0; --row) {
    for (int i = 0; i < assignments.used; ++i) {
      const int32_t pair = --starts[pass.row<int32_t>(assignments.choices, row)[i]];
      pass.row<int32_t>(assignments.rows, 0)[pair] = row;
      pass.row(assignments.weights, 0)[pair] = pass.row(assignments.choices, row)[assignments.used + i];
    }
  }
}

/// The experts that have tokens, in order.
class ActiveExperts {
 public:
  ActiveExperts(const Pass& pass, const Assignments& assignments)
      : active_(pass.row<int32_t>(assignments.active, 0)), starts_(pass.row<int32_t>(assignments.starts, 0)) {}

  int size() const { return active_[0]; }
  /// `first_row` is the expert's first pair.
  Selection operator[](int index) const {
    const int expert = active_[1 + index];
    return {.rows = starts_[expert + 1] - starts_[expert], .slice = expert, .first_row = starts_[expert]};
  }

 private:
  const int32_t* active_;
  const int32_t* starts_;
};

}  // namespace

void execute(const RouteStep& step, Pass& pass) {
  const Routing& routing = step.routing;
  const float* bias = pass.vector(routing.choice_bias);
  const float* expert_scales = pass.vector(routing.expert_scales);
  pass.for_rows(16 * routing.experts, [&](int row, int thread) {
    const std::span scores(pass.row(step.scores, row), routing.experts);
    const std::span merits(pass.thread_scratch(thread), routing.experts);
    score_experts(routing.score, scores);
    for (int i = 0; i < routing.experts; ++i) {
      // Even with damaged weights, a token's experts must differ. The NaN stays in the scores, and so in the logits.
      const float merit = scores[i] + (bias == nullptr ? 0 : bias[i]);
      merits[i] = std::abs(merit) < 1e30F ? merit : 0;
    }
    if (routing.groups_used < routing.groups)
      rule_out_weak_groups(routing, merits, {merits.data() + routing.experts, static_cast<size_t>(routing.groups)});

    auto* chosen = pass.row<int32_t>(step.out.choices, row);
    float total = routing.epsilon;
    for (int i = 0; i < routing.used; ++i) total += scores[chosen[i] = take_best(merits)];
    for (int i = 0; i < routing.used; ++i) {
      pass.row(step.out.choices, row)[routing.used + i] = scores[chosen[i]] / (routing.normalize ? total : 1) *
                                                          routing.scale *
                                                          (expert_scales == nullptr ? 1 : expert_scales[chosen[i]]);
    }
  });
  sort_by_expert(step.out, pass);
}

void execute(const ExpertsExpandStep& step, Pass& pass) {
  const BoundExpand expand(pass, step.expand);
  const ActiveExperts experts(pass, step.assignments);
  pass.pool.for_each(experts.size() * expand.panels(), expand.grain(), [&](int item, int thread) {
    Selection tokens = experts[item / expand.panels()];
    const int first_pair = std::exchange(tokens.first_row, 0);
    tokens.row_list = pass.row<int32_t>(step.assignments.rows, 0) + first_pair;
    expand.compute(tokens, item % expand.panels(), thread, first_pair);
  });
}

void execute(const ExpertsReduceStep& step, Pass& pass) {
  const BoundLinear down(pass, step.down, step.input);
  const ActiveExperts experts(pass, step.assignments);
  const auto* rows = pass.row<int32_t>(step.assignments.rows, 0);
  const float* weights = pass.row(step.assignments.weights, 0);
  // A task owns some columns of the output, and reads a long run of each expert's panels for them.
  const int tasks = std::min(down.panels(), pass.pool.threads() * (pass.rows > 1 ? 4 : 1));
  pass.pool.for_each(tasks, 1, [&](int task, int thread) {
    const auto first = static_cast<int>(int64_t{down.panels()} * task / tasks);
    const auto end = static_cast<int>(int64_t{down.panels()} * (task + 1) / tasks);
    for (int row = 0; row < pass.rows && !step.out.accumulate; ++row) {
      std::memset(pass.row(step.out.buffer, row) + first * kPanelRows, 0, sizeof(float) * kPanelRows * (end - first));
    }
    float* tile = pass.thread_scratch(thread);
    for (int index = 0; index < experts.size(); ++index) {
      const Selection pairs = experts[index];
      for (int panel = first; panel < end; ++panel) {
        down.compute(pairs, panel, thread, tile, kPanelRows);
        for (int i = 0, pair = pairs.first_row; i < pairs.rows; ++i, ++pair) {
          pass.kernels.multiply(tile + i * kPanelRows, nullptr, weights[pair], kPanelRows, true,
                                pass.row(step.out.buffer, rows[pair]) + panel * kPanelRows);
        }
      }
    }
  });
}

}  // namespace plimsoll
