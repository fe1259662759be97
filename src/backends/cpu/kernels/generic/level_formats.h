#pragma once

// Decodes the formats whose nibbles pick one of 16 levels, which one byte shuffle turns into integers.

#include "backends/cpu/kernels/generic/packed_block.h"
#include "formats/codebooks.h"

namespace plimsoll::generic {

/// The quants that stand for `kLevels` in `Code`. Each byte of `nibbles` is under 16.
template <class S, class Code, const Levels& kLevels>
PLIMSOLL_INLINE typename S::U levels_of(typename S::U nibbles) {
  static constexpr Levels kQuants = []() consteval {
    Levels quants = kLevels;
    if constexpr (Code::kOffsetBits != kNoOffset) {
      for (int8_t& value : quants.values) value = static_cast<int8_t>(value + (1 << Code::kOffsetBits));
    }
    return quants;
  }
  ();
  return S::look_up(kQuants.values, nibbles);
}

template <class S>
struct Iq4NlBlock : PackedBlock<S, 1, 4, 1> {
  using Code = SignedBytes<S>;
  using Iq4NlBlock::PackedBlock::PackedBlock;

  PLIMSOLL_INLINE typename S::U quants(int /*sub*/, int group) const {
    return levels_of<S, Code, kIq4Levels>(this->plane(0, 4, 0, group));
  }
  PLIMSOLL_INLINE typename S::F scale(int /*sub*/, int /*part*/) const { return this->half(0); }
};

/// The second 16-bit field has the scales' top bit pairs, and the first word their nibbles.
template <class S>
struct Iq4XsBlock : PackedBlock<S, 2, 33, 8> {
  using Code = SignedBytes<S>;
  using Iq4XsBlock::PackedBlock::PackedBlock;

  PLIMSOLL_INLINE typename S::U quants(int sub, int group) const {
    return levels_of<S, Code, kIq4Levels>(this->plane(1, 4, sub, group));
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int /*part*/) const {
    const auto level = (this->word(0) >> 4 * sub & 15) | (this->half_bits(1) >> 2 * sub & 3) << 4;
    return this->half(0) * to_float<S>(level - 32);
  }
};

template <class S>
struct Mxfp4Block : PackedBlock<S, 0, 4, 1, 1> {
  using Code = Coding<5, 4, 1, false>;
  using Mxfp4Block::PackedBlock::PackedBlock;

  PLIMSOLL_INLINE typename S::U quants(int /*sub*/, int group) const {
    return levels_of<S, Code, kFp4Levels>(this->plane(0, 4, 0, group));
  }
  /// The two smallest scales, which blocks of zeros have, count as 0: they are subnormal, and slow to multiply by.
  PLIMSOLL_INLINE typename S::F scale(int /*sub*/, int /*part*/) const {
    using I = typename S::I;
    return reinterpret_cast<typename S::F>(max<S>(reinterpret_cast<I>(this->byte(0)) - 1, I{}) << 23);
  }
};

/// A word of four unsigned E4M3 scales, then two words for each scale's 16 weights.
template <class S>
struct Nvfp4Block : PackedBlock<S, 0, 9, 2> {
  using Code = Coding<5, 4, 2, false>;
  using Nvfp4Block::PackedBlock::PackedBlock;

  PLIMSOLL_INLINE typename S::U quants(int sub, int group) const {
    const auto bytes = this->word(1 + 4 * sub + group / 4 * 2 + group % 2);
    return levels_of<S, Code, kFp4Levels>(this->bits(bytes, group % 4 / 2 * 4, 4));
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int part) const {
    using F = typename S::F;
    const auto code = reinterpret_cast<typename S::I>(this->word(0) >> (16 * sub + 8 * part) & 255);
    const auto magnitude = code & 127;
    const F normal = reinterpret_cast<F>((magnitude << 20) + (119 << 23));
    const F value = magnitude < 8 ? to_float<S>(magnitude) * 0x1p-10F : normal;
    return code == 127 ? F{} : value;
  }
};

}  // namespace plimsoll::generic
