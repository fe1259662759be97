#pragma once

#include <span>
#include <vector>

#include "program/weight_placement.h"

namespace plimsoll {

/// An ExpertCache decides which experts have the pools' slots. It moves no bytes.
///
/// Each expert, held or not, has a moving average of the share of tokens that choose it. A missing one takes the slot
/// of the least chosen, if it is chosen more; otherwise it is used and forgotten. A chunk of prefill reaches nearly
/// every expert, so it counts as only a few tokens, and displaces only those that are far behind.
class ExpertCache {
 public:
  static constexpr int kNoSlot = -1;

  struct Expert {
    int slot = kNoSlot;
    bool is_missing = false;  ///< It has to be read, and put in its slot if it has one.
    float popularity = 0;
    uint64_t last_visit = 0;
  };

  explicit ExpertCache(const WeightPlacement& placement);

  /// `starts` has each expert's first pair and then their end, for a batch of `rows`. Its experts keep their slots at
  /// least until the next call. Returns all the layer's experts.
  std::span<const Expert> visit(int layer, std::span<const int32_t> starts, int rows);
  std::span<const Expert> experts_of(int layer) const;

 private:
  void offer_slot(Expert& expert, std::span<Expert*> holders, float margin) const;

  const WeightPlacement& placement_;
  std::vector<std::vector<Expert>> experts_;   ///< By layer.
  std::vector<std::vector<Expert*>> holders_;  ///< By pool, then by slot.
  uint64_t visits_ = 0;
};

}  // namespace plimsoll
