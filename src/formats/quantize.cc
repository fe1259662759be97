#include "formats/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

#include "base/half.h"
#include "formats/scale_search.h"

namespace plimsoll {
namespace scale_search {
namespace {

/// Values are taken in runs of this many: one block of a K type, or eight of another.
constexpr int kRunValues = 256;

/// The inverse of blocks::field(), for the bits of each level from `kFirstBit` up.
template <int kBits, int kRun, int kFirstBit = 0>
void put_fields(const uint8_t* levels, int count, uint8_t* out) {
  constexpr int kPerByte = 8 / kBits;
  for (int first = 0; first < count; first += kRun * kPerByte, out += kRun) {
    uint8_t bytes[kRun] = {};
    for (int run = 0; run < kPerByte; ++run) {
      const uint8_t* from = levels + first + run * kRun;
      for (int i = 0; i < kRun; ++i) bytes[i] |= (from[i] >> kFirstBit & ((1 << kBits) - 1)) << (run * kBits);
    }
    std::memcpy(out, bytes, kRun);
  }
}

void put_half(float value, uint8_t* out) {
  const uint16_t half = float_to_half(value);
  std::memcpy(out, &half, sizeof half);
}

/// The unit of a K block's integer scales: the least F16 of which `most` reach `largest`.
float unit_for(Lanes largest, float most) {
  const float unit = std::max({largest[0], largest[1], largest[2], largest[3], 0.0F}) / most;
  const uint16_t half = float_to_half(unit);
  return half_to_float(half_to_float(half) < unit ? half + 1 : half);
}

/// The multiples of a unit that a K block can store.
struct Multiples {
  Lanes unit;
  float least;
  float most;
  Lanes per_unit = reciprocal(unit);

  Lanes count(Lanes value) const { return nearest(clamp(value * per_unit, all(least), all(most))); }
  Lanes near(Lanes value, Lanes further = Lanes{}) const {
    return unit * clamp(count(value) + further, all(least), all(most));
  }
};

// With no offset, the extreme value goes to the lowest level, which has no positive twin. Scales that put it `reach`
// levels beyond that clip it for finer steps. Those that leave it short may fall closer to the other values.

template <int kLow, int kHigh>
void search_half_scale(Groups<32, kLow, kHigh>& groups, float shortest, float step, int tries) {
  const auto consider = [&](Lanes level) { groups.consider({nearest_half(groups.extreme() / level)}); };
  consider(all(kLow));
  for (int i = 0; i < tries; ++i) consider(all(kLow + shortest - step * static_cast<float>(i)));
  if (kHigh > 16) return;
  const Lanes scale = groups.best().scale;
  for (const float change : {-0.4F, 0.4F}) groups.consider({nearest_half(scale * (1 + change * step / kLow))});
}

/// Calls search(groups) and then put(block's index, its scale, its offset, its levels) for blocks of 32.
template <class SmallGroups, class Search, class Put>
void small_blocks(const float* values, const float* importance, const Search& search, const Put& put) {
  SmallGroups groups;
  uint8_t levels[kLanes * 32];
  for (int first = 0; first < kRunValues / 32; first += kLanes) {
    groups.load(values + 32 * first, importance + 32 * first);
    search(groups);
    groups.store(levels);
    for (int lane = 0; lane < kLanes; ++lane) {
      put(first + lane, groups.best().scale[lane], groups.best().offset[lane], levels + 32 * lane);
    }
  }
}

// The layouts are those of dequantize.cc.

void q8_0(const float* values, const float* importance, uint8_t* out) {
  // -128 is left out, since other programs' kernels negate levels.
  small_blocks<Groups<32, -127, 127>>(
      values, importance, [](auto& groups) { search_half_scale(groups, 3, 1, 3); },
      [&](int block, float scale, float /*offset*/, const uint8_t* levels) {
        put_half(scale, out + 34 * block);
        for (int i = 0; i < 32; ++i) out[34 * block + 2 + i] = static_cast<uint8_t>(levels[i] - 127);
      });
}

void q4_0(const float* values, const float* importance, uint8_t* out) {
  small_blocks<Groups<32, -8, 7>>(
      values, importance, [](auto& groups) { search_half_scale(groups, 1.3F, 0.2F, 12); },
      [&](int block, float scale, float /*offset*/, const uint8_t* levels) {
        put_half(scale, out + 18 * block);
        put_fields<4, 16>(levels, 32, out + 18 * block + 2);
      });
}

void put_five_bits(const uint8_t* levels, uint8_t* out) {
  put_fields<1, 1, 4>(levels, 32, out);
  put_fields<4, 16>(levels, 32, out + 4);
}

void q5_0(const float* values, const float* importance, uint8_t* out) {
  small_blocks<Groups<32, -16, 15>>(
      values, importance, [](auto& groups) { search_half_scale(groups, 1.9F, 0.2F, 14); },
      [&](int block, float scale, float /*offset*/, const uint8_t* levels) {
        put_half(scale, out + 22 * block);
        put_five_bits(levels, out + 22 * block + 2);
      });
}

// With an offset, a grid is its span and its place. Each span is tried in the middle of the values and to either side,
// and then the neighbours of the best.

constexpr float kPlaces[] = {0, -0.3F, 0.3F};  // In steps.

void q5_1(const float* values, const float* importance, uint8_t* out) {
  const auto search = [](Groups<32, 0, 31>& groups) {
    const auto consider = [&](Lanes scale, Lanes middle) {
      groups.consider({nearest_half(scale), nearest_half(middle - 15.5F * scale)});
    };
    const Lanes middle = (groups.low() + groups.high()) / 2;
    for (const float steps : {31.0F, 31.45F, 31.9F, 30.55F, 30.1F}) {
      const Lanes scale = (groups.high() - groups.low()) / steps;
      for (const float place : kPlaces) consider(scale, middle + place * scale);
    }
    for (const auto& [stretch, shift] : {std::pair{1.006F, 0.0F}, {0.994F, 0}, {1, 0.1F}, {1, -0.1F}}) {
      const Grid best = groups.best();
      consider(best.scale * stretch, best.offset + (15.5F + shift) * best.scale);
    }
  };
  small_blocks<Groups<32, 0, 31>>(values, importance, search,
                                  [&](int block, float scale, float offset, const uint8_t* levels) {
                                    put_half(scale, out + 24 * block);
                                    put_half(offset, out + 24 * block + 2);
                                    put_five_bits(levels, out + 24 * block + 4);
                                  });
}

template <int kHigh>
void search_k_grid(Groups<32, 0, kHigh>& groups, const Multiples& scales, const Multiples& minimums) {
  constexpr float kHalfSpan = kHigh / 2.0F;
  const Lanes low = lesser(groups.low(), Lanes{});  // A minimum cannot be negative.
  const Lanes middle = (low + groups.high()) / 2;
  const Lanes covering = (groups.high() - low) / kHigh;
  // The scales are one multiple apart, or as many as move the grid's ends by about a fifth of a step.
  const Lanes apart = greater(nearest(covering * scales.per_unit * (0.4F / kHigh)), all(1));
  for (const float further : {0.0F, -1.0F, -2.0F, 1.0F, kHigh == 15 ? -3.0F : 2.0F}) {
    const Lanes scale = scales.near(covering, further * apart);
    for (const float place : kPlaces) groups.consider({scale, -minimums.near((kHalfSpan + place) * scale - middle)});
  }
  for (const auto& [stretch, shift] : {std::pair{0.0F, 1.0F}, {0, -1}, {1, 0}, {-1, 0}}) {
    const Grid best = groups.best();
    const Lanes scale = scales.near(best.scale, all(stretch));
    groups.consider({scale, -minimums.near(kHalfSpan * (scale - best.scale) - best.offset, all(shift))});
  }
}

/// Writes the 16 bytes that Q4_K and Q5_K start with, and gives the levels.
template <int kHigh>
void groups_with_minimums(const float* values, const float* importance, uint8_t* out, uint8_t* levels) {
  std::array<Groups<32, 0, kHigh>, 2> halves;
  Lanes widest{};
  Lanes deepest{};
  for (int half = 0; half < 2; ++half) {
    halves[half].load(values + 128 * half, importance + 128 * half);
    widest = greater(widest, halves[half].high() - lesser(halves[half].low(), Lanes{}));
    deepest = greater(deepest, -halves[half].low());
  }
  const Multiples scales{all(unit_for(widest, 63 * kHigh)), 0, 63};
  const Multiples minimums{all(unit_for(deepest, 63)), 0, 63};
  IntLanes counts[2][2];  // [scales or minimums][half]
  for (int half = 0; half < 2; ++half) {
    search_k_grid(halves[half], scales, minimums);
    halves[half].store(levels + 128 * half);
    counts[0][half] = __builtin_convertvector(scales.count(halves[half].best().scale), IntLanes);
    counts[1][half] = __builtin_convertvector(minimums.count(-halves[half].best().offset), IntLanes);
  }
  put_half(scales.unit[0], out);
  put_half(minimums.unit[0], out + 2);
  for (int i = 0; i < kLanes; ++i) {
    out[4 + i] = static_cast<uint8_t>(counts[0][0][i] | counts[0][1][i] >> 4 << 6);
    out[8 + i] = static_cast<uint8_t>(counts[1][0][i] | counts[1][1][i] >> 4 << 6);
    out[12 + i] = static_cast<uint8_t>((counts[0][1][i] & 15) | (counts[1][1][i] & 15) << 4);
  }
}

void q4_k(const float* values, const float* importance, uint8_t* out) {
  uint8_t levels[kRunValues];
  groups_with_minimums<15>(values, importance, out, levels);
  put_fields<4, 32>(levels, kRunValues, out + 16);
}

void q5_k(const float* values, const float* importance, uint8_t* out) {
  uint8_t levels[kRunValues];
  groups_with_minimums<31>(values, importance, out, levels);
  put_fields<1, 32, 4>(levels, kRunValues, out + 16);
  put_fields<4, 32>(levels, kRunValues, out + 48);
}

void q6_k(const float* values, const float* importance, uint8_t* out) {
  std::array<Groups<16, -32, 31>, 4> quarters;
  Lanes largest{};
  for (int quarter = 0; quarter < 4; ++quarter) {
    quarters[quarter].load(values + 64 * quarter, importance + 64 * quarter);
    largest = greater(largest, magnitude(quarters[quarter].extreme()));
  }
  // Even the largest group has room to try coarser scales.
  const Multiples scales{all(unit_for(largest / 32, 118)), -127, 127};
  uint8_t levels[kRunValues];
  for (int quarter = 0; quarter < 4; ++quarter) {
    auto& groups = quarters[quarter];
    const Lanes covering = groups.extreme() / -32;
    const Lanes coarser = covering < 0 ? all(-1) : all(1);
    for (int further = -2; further < 14; ++further) {
      groups.consider({scales.near(covering, coarser * static_cast<float>(further))});
    }
    groups.store(levels + 64 * quarter);
    const IntLanes counts = __builtin_convertvector(scales.count(groups.best().scale), IntLanes);
    for (int lane = 0; lane < kLanes; ++lane) out[192 + kLanes * quarter + lane] = static_cast<uint8_t>(counts[lane]);
  }
  put_fields<4, 64>(levels, kRunValues, out);
  put_fields<2, 32, 4>(levels, kRunValues, out + 128);
  put_half(scales.unit[0], out + 208);
}

using Encoder = void (*)(const float* values, const float* importance, uint8_t* out);

Encoder encoder_for(TensorType type) {
  switch (type) {
    case TensorType::Q8_0: return q8_0;
    case TensorType::Q6_K: return q6_k;
    case TensorType::Q5_K: return q5_k;
    case TensorType::Q5_1: return q5_1;
    case TensorType::Q5_0: return q5_0;
    case TensorType::Q4_K: return q4_k;
    case TensorType::Q4_0: return q4_0;
    default: throw std::logic_error("quantize: no encoder for this type");
  }
}

bool is_in_range(const std::array<float, kRunValues>& run) {
  int32_t outside = 0;
  for (const float value : run) outside |= std::abs(value) <= kLargestQuantizedValue ? 0 : 1;
  return outside == 0;
}

}  // namespace
}  // namespace scale_search

bool quantize(TensorType type, std::span<const float> values, std::span<const float> importance, std::byte* out) {
  using scale_search::kRunValues;
  const scale_search::Encoder encode = scale_search::encoder_for(type);
  const TensorTypeInfo& info = type_info(type);
  std::array<float, kRunValues> run{};
  std::array<float, kRunValues> weights{};
  weights.fill(1);
  uint8_t encoded[kRunValues / 32 * 34];
  // A short last run is filled by the one before, which no block of it depends on.
  for (size_t first = 0; first < values.size(); first += kRunValues) {
    const size_t count = std::min<size_t>(kRunValues, values.size() - first);
    std::copy_n(&values[first], count, run.begin());
    if (!importance.empty()) std::copy_n(&importance[first], count, weights.begin());
    if (!scale_search::is_in_range(run)) return false;
    encode(run.data(), weights.data(), encoded);
    const size_t bytes = count / info.block_values * info.block_bytes;
    std::memcpy(out, encoded, bytes);
    out += bytes;
  }
  return true;
}

}  // namespace plimsoll
