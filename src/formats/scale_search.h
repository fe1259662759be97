#pragma once

// Searches for the scales that quantize() stores. A group is the values that share a scale, and each vector lane holds
// another group, so there are no branches and no sums across lanes. Only scales that a block can store are tried, and
// each is judged by the error that it really leaves.

#include <bit>
#include <cstdint>
#include <cstring>

namespace plimsoll::scale_search {

constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(4 * kLanes)));
using IntLanes = int32_t __attribute__((vector_size(4 * kLanes)));
using WordLanes = uint32_t __attribute__((vector_size(4 * kLanes)));

inline Lanes all(float value) { return Lanes{} + value; }
inline Lanes lesser(Lanes a, Lanes b) { return a < b ? a : b; }
inline Lanes greater(Lanes a, Lanes b) { return a > b ? a : b; }
inline Lanes clamp(Lanes value, Lanes low, Lanes high) { return lesser(greater(value, low), high); }
inline Lanes magnitude(Lanes value) { return std::bit_cast<Lanes>(std::bit_cast<IntLanes>(value) & 0x7fffffff); }
inline Lanes reciprocal(Lanes value) { return value == 0 ? Lanes{} : 1 / (value == 0 ? all(1) : value); }

template <int kFirst>
Lanes zip(Lanes a, Lanes b) {
  return Lanes{a[kFirst], b[kFirst], a[kFirst + 1], b[kFirst + 1]};
}

/// Adding a number this large pushes the fraction out of the mantissa.
inline Lanes nearest(Lanes value) { return value + 0x1.8p23F - 0x1.8p23F; }

/// The nearest F16, by the same means.
inline Lanes nearest_half(Lanes value) {
  value = clamp(value, all(-65504), all(65504));
  const Lanes power = greater(std::bit_cast<Lanes>(std::bit_cast<IntLanes>(value) & 0x7f800000), all(0x1p-14F));
  return value + power * 0x1.8p13F - power * 0x1.8p13F;
}

/// The values that a group can take: scale × level + offset.
struct Grid {
  Lanes scale{};
  Lanes offset{};
};

/// kLanes groups of kSize values, whose levels go from kLow to kHigh. Groups with negative levels have no offset.
template <int kSize, int kLow, int kHigh>
class Groups {
 public:
  /// The groups follow one another in both arrays.
  void load(const float* values, const float* importance) {
    transpose_groups(values, values_);
    transpose_groups(importance, weights_);
    Lanes low = values_[0];
    Lanes high = low;
    Lanes power{};
    for (const Lanes value : values_) {
      low = lesser(low, value);
      high = greater(high, value);
      power += value * value;
    }
    // Plain least squares clips large values too readily: they tend to be the ones that a model relies on.
    const Lanes emphasis = 0.5F * kSize / (power + 1e-30F);
    for (int i = 0; i < kSize; ++i) weights_[i] *= 1 + emphasis * values_[i] * values_[i];
    low_ = low;
    high_ = high;
    least_error_ = all(__builtin_inff());
    best_ = {};
  }

  Lanes low() const { return low_; }
  Lanes high() const { return high_; }
  /// The value furthest from 0.
  Lanes extreme() const { return high_ > -low_ ? high_ : low_; }
  const Grid& best() const { return best_; }

  /// Keeps `grid` in the lanes where it does better than any before. Inlined, it would see the bounds as constants,
  /// and GCC would then clamp with eight instructions rather than two.
  [[gnu::noinline]] void consider(const Grid& grid) {
    const Lanes steps_in_one = reciprocal(grid.scale);
    Lanes errors[4] = {};
    for (int first = 0; first < kSize; first += 4) {
      Lanes misses[4];  // Four at a time, since each is a long chain of operations.
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) misses[i] = level_of(from_offset(first + i, grid) * steps_in_one);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) misses[i] = misses[i] * grid.scale - from_offset(first + i, grid);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) errors[i] += misses[i] * misses[i] * weights_[first + i];
    }
    const Lanes error = errors[0] + errors[1] + errors[2] + errors[3];
    const IntLanes is_better = error < least_error_;
    least_error_ = is_better ? error : least_error_;
    best_ = {is_better ? grid.scale : best_.scale, is_better ? grid.offset : best_.offset};
  }

  /// The levels on the best grid, counted from kLow, one group after another.
  [[gnu::noinline]] void store(uint8_t* levels) const {
    const Lanes steps_in_one = reciprocal(best_.scale);
    for (int first = 0; first < kSize; first += 4) {
      WordLanes words{};
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const Lanes level = level_of(from_offset(first + i, best_) * steps_in_one);
        words |= std::bit_cast<WordLanes>(__builtin_convertvector(level, IntLanes) - kLow) << 8 * i;
      }
#pragma GCC unroll 4
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint32_t word = words[lane];
        std::memcpy(levels + lane * kSize + first, &word, sizeof word);
      }
    }
  }

 private:
  /// Gives each group a lane, by transposing squares of four.
  static void transpose_groups(const float* groups, Lanes* out) {
    for (int first = 0; first < kSize; first += 4, out += 4) {
      Lanes rows[4];
#pragma GCC unroll 4
      for (int lane = 0; lane < 4; ++lane) std::memcpy(&rows[lane], groups + lane * kSize + first, sizeof(Lanes));
      const Lanes a = zip<0>(rows[0], rows[2]);
      const Lanes b = zip<0>(rows[1], rows[3]);
      const Lanes c = zip<2>(rows[0], rows[2]);
      const Lanes d = zip<2>(rows[1], rows[3]);
      out[0] = zip<0>(a, b);
      out[1] = zip<2>(a, b);
      out[2] = zip<0>(c, d);
      out[3] = zip<2>(c, d);
    }
  }
  Lanes from_offset(int i, const Grid& grid) const { return kLow < 0 ? values_[i] : values_[i] - grid.offset; }
  Lanes level_of(Lanes steps) const { return nearest(clamp(steps, lowest_, highest_)); }

  Lanes values_[kSize];
  Lanes weights_[kSize];
  Lanes lowest_ = all(kLow);
  Lanes highest_ = all(kHigh);
  Lanes low_;
  Lanes high_;
  Lanes least_error_;
  Grid best_;
};

}  // namespace plimsoll::scale_search
