#pragma once

// Decodes the IQ1, IQ2 and IQ3 formats. A codebook entry and a sign each make eight weights' nibbles, which
// then pick levels.
//
// Packing has put the sign of weight i of a run's `eight`-th eight at bit kCodebookNibbles[i] + eight of one word.

#include "backends/cpu/kernels/generic/level_formats.h"

namespace plimsoll::generic {

/// `Layout` gives kLevels, and nibbles_of(sub, eight) for two groups at once.
template <class S, class Layout>
class CodebookBlock : public Layout {
 public:
  using Layout::Layout;

  /// An odd group must follow the one before it.
  PLIMSOLL_INLINE typename S::U quants(int sub, int group) {
    if (group % 2 == 0) nibbles_ = this->nibbles_of(sub, group / 2);
    return levels_of<S, typename Layout::Code, Layout::kLevels>(this->bits(nibbles_, group % 2 * 4, 4));
  }

 private:
  typename S::U nibbles_{};
};

template <class S, int kHalves, int kWords>
class CodebookFields : public PackedBlock<S, kHalves, kWords, 8> {
 public:
  using CodebookFields::PackedBlock::PackedBlock;

 protected:
  using U = typename S::U;
  static constexpr uint32_t kTopBits = 0x88888888U;

  /// The entry whose index is byte `which` of `low`, under `high`'s bits from `from`: as many as the codebook needs.
  template <int kEntries>
  PLIMSOLL_INLINE static U entry(const Codebook<kEntries>& codebook, U low, int which, U high = U{}, int from = 0) {
    const U moved = from < 8 ? high << (8 - from) : high >> (from - 8);
    return S::template gather<kEntries>(codebook.entries, (low >> 8 * which & 255) | (moved & (kEntries - 256)));
  }
  PLIMSOLL_INLINE static U signs_of(U signs, int eight) { return signs << (3 - eight) & kTopBits; }
  /// Replaces the top nibble with the four signs that are not stored: each makes its eight's count of them even.
  PLIMSOLL_INLINE static U with_parity(U stored) {
    U parity = stored ^ stored << 16;
    parity ^= parity << 8;
    parity ^= parity << 4;
    return stored ^ (parity & 0xf0000000U);
  }
  /// The top bits of all nibbles, where `bit` of `flags` is set.
  PLIMSOLL_INLINE static U all_or_none(U flags, int bit) {
    return reinterpret_cast<U>(reinterpret_cast<typename S::I>(flags << (31 - bit)) >> 31) & kTopBits;
  }
  /// Field `index`, at the bottom, of those of `width` bits that fill the words from `first`.
  PLIMSOLL_INLINE U nth(int first, int width, int index) const {
    const unsigned bit = width * index;
    return this->word(first + bit / 32) >> bit % 32;
  }
  PLIMSOLL_INLINE static typename S::F odd(U level) { return to_float<S>(level + level + 1); }
};

template <class S>
struct Iq1SLayout : CodebookFields<S, 1, 12> {
  using Code = Coding<5, 4, 1, false>;
  using Iq1SLayout::CodebookFields::CodebookFields;
  static constexpr const Levels& kLevels = kIq1Levels;

  PLIMSOLL_INLINE typename S::U nibbles_of(int sub, int eight) const {
    const auto shared = this->nth(8, 16, sub);
    return this->entry(kIq1Codebook, this->word(sub), eight, shared, 3 * eight) | this->all_or_none(shared, 15);
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int /*part*/) const {
    return this->half(0) * 0.125F * this->odd(this->nth(8, 16, sub) >> 12 & 7);
  }
};

/// Packing has put the scales' low bit pairs in the last word, and their top bits and their scale in 16-bit fields.
template <class S>
struct Iq1MLayout : CodebookFields<S, 2, 13> {
  using Code = Coding<5, 4, 2, false>;
  using Iq1MLayout::CodebookFields::CodebookFields;
  static constexpr const Levels& kLevels = kIq1Levels;

  PLIMSOLL_INLINE typename S::U nibbles_of(int sub, int eight) const {
    const auto high = this->nth(8, 16, sub);
    return this->entry(kIq1Codebook, this->word(sub), eight, high, 4 * eight) | this->all_or_none(high, 4 * eight + 3);
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int part) const {
    const auto level = (this->word(12) >> 4 * sub >> 2 * part & 3) | (this->half_bits(0) >> 2 * sub << (2 - part) & 4);
    return this->half(1) * 0.125F * this->odd(level);
  }
};

template <class S>
struct Iq2XxsLayout : CodebookFields<S, 1, 16> {
  using Code = Coding<7, 6, 1, false>;
  using Iq2XxsLayout::CodebookFields::CodebookFields;
  static constexpr const Levels& kLevels = kIq2Levels;

  PLIMSOLL_INLINE typename S::U nibbles_of(int sub, int eight) const {
    return this->entry(kIq2XxsCodebook, this->word(2 * sub), eight) |
           this->signs_of(this->with_parity(this->word(2 * sub + 1)), eight);
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int /*part*/) const {
    return this->half(0) * 0.125F * this->odd(this->word(2 * sub + 1) >> 28);
  }
};

/// Packed like IQ2_XXS, with the indices' ninth bits above the signs.
template <class S>
struct Iq2XsLayout : CodebookFields<S, 1, 18> {
  using Code = Coding<7, 6, 2, false>;
  using Iq2XsLayout::CodebookFields::CodebookFields;
  static constexpr const Levels& kLevels = kIq2Levels;

  PLIMSOLL_INLINE typename S::U nibbles_of(int sub, int eight) const {
    const auto shared = this->word(2 * sub + 1);
    return this->entry(kIq2XsCodebook, this->word(2 * sub), eight, shared, 28 + eight) |
           this->signs_of(this->with_parity(shared), eight);
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int part) const {
    return this->half(0) * 0.125F * this->odd(this->nth(16, 8, sub) >> 4 * part & 15);
  }
};

template <class S>
struct Iq2SLayout : CodebookFields<S, 1, 20> {
  using Code = Coding<7, 6, 2, false>;
  using Iq2SLayout::CodebookFields::CodebookFields;
  static constexpr const Levels& kLevels = kIq2Levels;

  PLIMSOLL_INLINE typename S::U nibbles_of(int sub, int eight) const {
    return this->entry(kIq2SCodebook, this->word(sub), eight, this->nth(16, 8, sub), 2 * eight) |
           this->signs_of(this->word(8 + sub), eight);
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int part) const {
    return this->half(0) * 0.125F * this->odd(this->nth(18, 8, sub) >> 4 * part & 15);
  }
};

template <class S>
struct Iq3XxsLayout : CodebookFields<S, 1, 24> {
  using Code = Coding<7, 6, 1, false>;
  using Iq3XxsLayout::CodebookFields::CodebookFields;
  static constexpr const Levels& kLevels = kIq3XxsLevels;

  PLIMSOLL_INLINE typename S::U nibbles_of(int sub, int eight) const {
    const auto indices = this->word(2 * sub + eight / 2);
    return this->entry(kIq3XxsCodebook, indices, eight % 2 * 2) |
           this->entry(kIq3XxsCodebook, indices, eight % 2 * 2 + 1) << 4 |
           this->signs_of(this->with_parity(this->word(16 + sub)), eight);
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int /*part*/) const {
    return this->half(0) * 0.25F * this->odd(this->word(16 + sub) >> 28);
  }
};

template <class S>
struct Iq3SLayout : CodebookFields<S, 1, 27> {
  using Code = Coding<5, 4, 1, false>;
  using Iq3SLayout::CodebookFields::CodebookFields;
  static constexpr const Levels& kLevels = kIq3SLevels;

  PLIMSOLL_INLINE typename S::U nibbles_of(int sub, int eight) const {
    const auto indices = this->word(2 * sub + eight / 2);
    const auto high = this->nth(16, 8, sub);
    return this->entry(kIq3SCodebook, indices, eight % 2 * 2, high, 2 * eight) |
           this->entry(kIq3SCodebook, indices, eight % 2 * 2 + 1, high, 2 * eight + 1) << 4 |
           this->signs_of(this->word(18 + sub), eight);
  }
  PLIMSOLL_INLINE typename S::F scale(int sub, int /*part*/) const {
    return this->half(0) * this->odd(this->word(26) >> 4 * sub & 15);
  }
};

}  // namespace plimsoll::generic
