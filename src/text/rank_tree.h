#pragma once

// Finds the next pair that BPE merges.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "base/arithmetic.h"
#include "text/page_vector.h"

namespace plimsoll {

constexpr uint32_t kNoRank = ~0U;

/// A rank for each position of a word, and the leftmost of the lowest in O(log n). Each level holds the minima of
/// groups of eight below it, which takes under 5 bytes a position where a heap of pairs would take 16.
class RankTree {
 public:
  /// Sizes the tree for `count` positions and fills it from `rank_at(position)`.
  template <class RankAt>
  void assign(size_t count, RankAt rank_at) {
    size_t total = 0;
    levels_ = 0;
    for (size_t width = count; levels_ == 0 || width > 1; width = ceil_div(width, kGroup)) {
      starts_[levels_++] = total;
      total += ceil_div(width, kGroup) * kGroup;
    }
    ranks_.assign(total, kNoRank);
    for (size_t position = 0; position < count; ++position) ranks_[position] = rank_at(position);
    for (size_t level = 1; level < levels_; ++level) {
      const size_t groups = (starts_[level] - starts_[level - 1]) / kGroup;
      for (size_t group = 0; group < groups; ++group) ranks_[starts_[level] + group] = lowest_in(level - 1, group);
    }
  }

  void set(size_t position, uint32_t rank) {
    for (size_t level = 0; ranks_[starts_[level] + position] != rank; ++level) {
      ranks_[starts_[level] + position] = rank;
      if (level + 1 == levels_) break;
      position /= kGroup;
      rank = lowest_in(level, position);
    }
  }

  std::optional<size_t> lowest_position() const {
    const uint32_t lowest = lowest_in(levels_ - 1, 0);
    if (lowest == kNoRank) return std::nullopt;
    size_t position = 0;
    for (size_t level = levels_; level-- > 0;) {
      position *= kGroup;
      while (ranks_[starts_[level] + position] != lowest) ++position;
    }
    return position;
  }

 private:
  static constexpr size_t kGroup = 8;

  uint32_t lowest_in(size_t level, size_t group) const {
    const uint32_t* ranks = &ranks_[starts_[level] + group * kGroup];
    uint32_t lowest = ranks[0];
    for (size_t i = 1; i < kGroup; ++i) lowest = std::min(lowest, ranks[i]);
    return lowest;
  }

  PageVector<uint32_t> ranks_;
  std::array<size_t, 22> starts_{};  ///< 8^22 passes 2^64.
  size_t levels_ = 0;
};

}  // namespace plimsoll
