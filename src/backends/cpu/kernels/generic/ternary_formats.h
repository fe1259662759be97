#pragma once

// Decodes the formats of one scale and weights of -1, 0 or 1 (and 2, where two bits allow it).

#include "backends/cpu/kernels/generic/packed_block.h"

namespace plimsoll::generic {

template <class S, int kWords, int kSubBlocks>
struct TernaryBlock : PackedBlock<S, 1, kWords, kSubBlocks> {
  using Code = Coding<4, 0, 1, false>;
  using TernaryBlock::PackedBlock::PackedBlock;

  PLIMSOLL_INLINE typename S::F scale(int /*sub*/, int /*part*/) const { return this->half(0); }
};

/// Packing has moved each bit to its weight's byte.
template <class S>
struct OneBitBlock : TernaryBlock<S, 4, 4> {
  using OneBitBlock::TernaryBlock::TernaryBlock;

  PLIMSOLL_INLINE typename S::U quants(int sub, int group) const { return this->plane(0, 1, sub, group, 1); }
};

/// Q2_0 and TQ2_0, which packing makes alike.
template <class S, int kSubBlocks>
struct TwoBitBlock : TernaryBlock<S, 2 * kSubBlocks, kSubBlocks> {
  using TwoBitBlock::TernaryBlock::TernaryBlock;

  PLIMSOLL_INLINE typename S::U quants(int sub, int group) const { return this->plane(0, 2, sub, group); }
};

/// A byte is a fraction of 256, whose digits in base 3 are weights. Eight words hold the first five runs, four more the
/// next five half runs, and the last word the last four groups.
template <class S>
struct Tq1Block : TernaryBlock<S, 13, 8> {
  using Tq1Block::TernaryBlock::TernaryBlock;

  PLIMSOLL_INLINE typename S::U quants(int sub, int group) const {
    const Place& place = kPlaces.of[sub][group];
    const auto bytes = this->word(place.word);
    // With a byte at the top of 16 bits, a power of 3 drops the earlier digits, and another 3 pushes the next one out.
    const auto digits = [&](typename S::U on_top) __attribute__((always_inline)) {
      return S::multiply_high(S::multiply_low(on_top, typename S::U{} + place.powers), typename S::U{} + 0x00030003U);
    };
    return digits(bytes << 8 & 0xff00ff00U) | digits(bytes & 0xff00ff00U) << 8;
  }

 private:
  struct Place {
    int word;
    uint32_t powers;  ///< The same in both halves.
  };
  struct Places {
    Place of[8][8];
  };
  static constexpr Places kPlaces = []() consteval {
    Places places{};
    int group = 0;
    int first = 0;
    constexpr int kWidths[] = {8, 4, 1};
    for (const int words : kWidths) {
      for (uint32_t power = 1; power <= 81 && group < 64; power *= 3) {
        for (int word = 0; word < words; ++word, ++group)
          places.of[group / 8][group % 8] = {first + word, power * 0x10001U};
      }
      first += words;
    }
    return places;
  }
  ();
};

}  // namespace plimsoll::generic
