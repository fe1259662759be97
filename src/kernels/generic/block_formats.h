#pragma once

// A format decodes S::kLanes rows of one packed block (see packed_matrix.h) into small integers and float scales:
//
//   weight = scale(sub, part) × (quant − 2^kOffsetBits) + minimum(sub, part)
//
// `sub` numbers runs of 32 weights, `part` the one or two parts of a run that have their own scale, and `group` the
// eight groups of four weights in a run. quants() has one group of a row in each lane.

#include "kernels/generic/simd.h"

namespace plimsoll::generic {

constexpr int kNoOffset = -1;

/// What the integer kernel needs to know of a format.
template <int kBitsValue, int kOffsetBitsValue, int kPartsValue, bool kHasMinimumValue>
struct Coding {
  static constexpr int kBits = kBitsValue;  ///< Quants of 8 bits are as S::from_signed gives them.
  static constexpr int kOffsetBits = kOffsetBitsValue;
  static constexpr int kParts = kPartsValue;
  static constexpr bool kHasMinimum = kHasMinimumValue;
};

template <class S>
using SignedBytes = Coding<8, S::kSignedOffsetBits, 1, false>;

/// The fields of a packed block: first its 16-bit ones, then its 32-bit ones, each for all the rows of the panel.
template <class S, int kHalves, int kWords, int kSubBlocksValue>
class PackedBlock {
 public:
  static constexpr int kBytes = kPanelRows * (2 * kHalves + 4 * kWords);
  static constexpr int kSubBlocks = kSubBlocksValue;

  PLIMSOLL_INLINE PackedBlock(const std::byte* block, int row) : block_(block), row_(row) {}

 protected:
  using U = typename S::U;

  PLIMSOLL_INLINE typename S::F half(int index) const { return S::load_half(block_ + 2 * (index * kPanelRows + row_)); }
  PLIMSOLL_INLINE U word(int index) const {
    return load<S, U>(block_ + 2 * kHalves * kPanelRows + 4 * (index * kPanelRows + row_));
  }
  /// `width` bits from bit `from` of each byte, moved to bit `to`.
  PLIMSOLL_INLINE static U bits(U bytes, int from, int width, int to = 0) {
    // One shift will do where its direction is known; otherwise two are cheaper than a branch.
    if (!__builtin_constant_p(from >= to)) return (bytes >> from & ((1U << width) - 1) * 0x01010101U) << to;
    return (from >= to ? bytes >> (from - to) : bytes << (to - from)) & (((1U << width) - 1) << to) * 0x01010101U;
  }
  /// The 32 nibbles in four words from `first`: the low ones are weights 0 to 15.
  PLIMSOLL_INLINE U nibbles(int first, int group) const { return bits(word(first + group % 4), group / 4 * 4, 4); }
  PLIMSOLL_INLINE static typename S::F field(U words, int from, int width) {
    return to_float<S>(words >> from & ((1U << width) - 1));
  }

 private:
  const std::byte* block_;
  int row_;
};

/// Q4_0, Q4_1, Q5_0 and Q5_1. Packing has moved each fifth bit to its weight's byte.
template <class S, int kBits, bool kHasMinimum>
struct SmallBlock : PackedBlock<S, kHasMinimum ? 2 : 1, kBits, 1> {
  using Code = Coding<kBits, kHasMinimum ? kNoOffset : kBits - 1, 1, kHasMinimum>;
  using SmallBlock::PackedBlock::PackedBlock;

  PLIMSOLL_INLINE typename S::U quants(int /*sub*/, int group) const {
    if constexpr (kBits == 4) return this->nibbles(0, group);
    return this->nibbles(1, group) | this->bits(this->word(0), group, 1, 4);
  }
  PLIMSOLL_INLINE typename S::F scale(int /*sub*/, int /*part*/) const { return this->half(0); }
  PLIMSOLL_INLINE typename S::F minimum(int /*sub*/, int /*part*/) const { return this->half(1); }
};

template <class S>
struct ByteBlock : PackedBlock<S, 1, 8, 1> {
  using Code = SignedBytes<S>;
  using ByteBlock::PackedBlock::PackedBlock;

  PLIMSOLL_INLINE typename S::U quants(int /*sub*/, int group) const { return S::from_signed(this->word(group)); }
  PLIMSOLL_INLINE typename S::F scale(int /*sub*/, int /*part*/) const { return this->half(0); }
};

/// Q4_K and Q5_K: three words of 6-bit scales and minimums, eight of fifth bits for Q5_K, then 32 of nibbles.
template <class S, int kBits>
struct MinimumSuperBlock : PackedBlock<S, 2, kBits == 4 ? 35 : 43, 8> {
  using Code = Coding<kBits, kNoOffset, 1, true>;
  using MinimumSuperBlock::PackedBlock::PackedBlock;

  PLIMSOLL_INLINE typename S::U quants(int sub, int group) const {
    const auto low = this->bits(this->word((kBits == 4 ? 3 : 11) + sub / 2 * 8 + group), sub % 2 * 4, 4);
    if constexpr (kBits == 4) return low;
    return low | this->bits(this->word(3 + group), sub, 1, 4);
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int /*part*/) const { return this->half(0) * six_bits(0, sub); }
  PLIMSOLL_INLINE typename S::F minimum(int sub, int /*part*/) const { return -this->half(1) * six_bits(1, sub); }

 private:
  PLIMSOLL_INLINE typename S::F six_bits(int which, int sub) const {
    const auto first = this->word(which);
    const auto four = sub < 4 ? first : this->bits(this->word(2), 4 * which, 4) | this->bits(first, 6, 2, 4);
    return this->field(four, sub % 4 * 8, 6);
  }
};

/// Q6_K: 32 words of nibbles, 16 of top bit pairs, and four of signed scales, one for each 16 weights.
template <class S>
struct SixBitSuperBlock : PackedBlock<S, 1, 52, 8> {
  using Code = Coding<6, 5, 2, false>;
  using SixBitSuperBlock::PackedBlock::PackedBlock;

  PLIMSOLL_INLINE typename S::U quants(int sub, int group) const {
    return this->bits(this->word(sub / 4 * 16 + sub % 2 * 8 + group), sub % 4 / 2 * 4, 4) |
           this->bits(this->word(32 + sub / 4 * 8 + group), sub % 4 * 2, 2, 4);
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int part) const {
    const int index = 2 * sub + part;
    const auto on_top = reinterpret_cast<typename S::I>(this->word(48 + index / 4) << (24 - index % 4 * 8));
    return this->half(0) * to_float<S>(on_top >> 24);
  }
};

/// Any format after decoding: a byte for each weight and floats for the scales, so many tokens share the work.
template <class S, class CodeType>
struct UnpackedBlock : PackedBlock<S, 0, 8 + CodeType::kParts*(CodeType::kHasMinimum ? 2 : 1), 1> {
  using Code = CodeType;
  using UnpackedBlock::PackedBlock::PackedBlock;
  static constexpr int kFirstScale = 8;
  static constexpr int kFirstMinimum = kFirstScale + Code::kParts;

  PLIMSOLL_INLINE typename S::U quants(int /*sub*/, int group) const { return this->word(group); }
  PLIMSOLL_INLINE typename S::F scale(int /*sub*/, int part) const {
    return reinterpret_cast<typename S::F>(this->word(kFirstScale + part));
  }
  PLIMSOLL_INLINE typename S::F minimum(int /*sub*/, int part) const {
    return reinterpret_cast<typename S::F>(this->word(kFirstMinimum + part));
  }
};

}  // namespace plimsoll::generic
