#include "engine/weights/expert_cache.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace plimsoll {
namespace {

constexpr float kHalfLifeTokens = 32;
/// What a batch counts as at most, and how many times as popular its experts must then be as those they displace.
constexpr int kMostVotes = 8;
constexpr float kPrefillMargin = 2;

}  // namespace

ExpertCache::ExpertCache(const WeightPlacement& placement) : placement_(placement) {
  for (const ExpertPool& pool : placement.pools) holders_.emplace_back(pool.slots);
  experts_.reserve(placement.expert_layers.size());
  for (const ExpertLayer& layer : placement.expert_layers) {
    const Expert average{.popularity = static_cast<float>(layer.used) / static_cast<float>(layer.experts)};
    std::vector<Expert>& experts = experts_.emplace_back(layer.experts, average);
    for (int i = 0; i < layer.loaded; ++i) {
      experts[i].slot = layer.first_slot + i;
      holders_[layer.pool][experts[i].slot] = &experts[i];
    }
  }
}

std::span<const ExpertCache::Expert> ExpertCache::experts_of(int layer) const { return experts_[layer]; }

std::span<const ExpertCache::Expert> ExpertCache::visit(int layer, std::span<const int32_t> starts, int rows) {
  std::vector<Expert>& experts = experts_[layer];
  ++visits_;
  const float rate = 1 - std::exp2(-static_cast<float>(std::min(rows, kMostVotes)) / kHalfLifeTokens);
  for (size_t i = 0; i < experts.size(); ++i) {
    Expert& expert = experts[i];
    const int tokens = starts[i + 1] - starts[i];
    expert.popularity += rate * (static_cast<float>(tokens) / static_cast<float>(rows) - expert.popularity);
    if (expert.popularity < 1e-30F) expert.popularity = 0;  // Denormal numbers are slow.
    expert.is_missing = tokens > 0 && expert.slot == kNoSlot;
    if (tokens > 0) expert.last_visit = visits_;
  }
  for (Expert& expert : experts) {
    if (!expert.is_missing) continue;
    offer_slot(expert, holders_[placement_.expert_layers[layer].pool], rows > kMostVotes ? kPrefillMargin : 1);
  }
  return experts;
}

void ExpertCache::offer_slot(Expert& expert, std::span<Expert*> holders, float margin) const {
  Expert* weakest = nullptr;
  float least = expert.popularity / margin;
  for (Expert* holder : holders) {
    if (holder->popularity >= least || holder->last_visit == visits_) continue;
    weakest = holder;
    least = holder->popularity;
  }
  if (weakest == nullptr) return;
  expert.slot = std::exchange(weakest->slot, kNoSlot);
  holders[expert.slot] = &expert;
}

}  // namespace plimsoll
