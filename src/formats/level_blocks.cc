#include "formats/level_blocks.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "formats/codebooks.h"

namespace plimsoll::blocks {
namespace {

template <int kCount>
void look_up(Bytes nibbles, const Levels& levels, float scale, float* out) {
  for (int i = 0; i < kCount; ++i) out[i] = times(scale, levels.values[field<4, kCount / 2>(nibbles, i)]);
}

/// The weights of one codebook entry. Bit i of `top_bits` completes weight i's nibble.
template <int kCount>
void expand(uint32_t entry, unsigned top_bits, const Levels& levels, float scale, float* out) {
  for (int i = 0; i < kCount; ++i) {
    out[i] = times(scale, levels.values[(entry >> kCodebookNibbles[i] & 7) | (top_bits >> i & 1) << 3]);
  }
}

/// Eight signs from the low seven bits: an even number of them are negative.
unsigned even_signs(unsigned bits) { return (bits & 127) | (std::popcount(bits & 127) & 1U) << 7; }

float odd_multiple(float scale, unsigned level) { return scale * static_cast<float>(2 * level + 1); }

}  // namespace

// Each function's comment lists the block's parts, with their sizes in bytes.

// scale 2, indices 16
void iq4_nl(Bytes block, float* out) { look_up<32>(block + 2, kIq4Levels, load_half(block), out); }

// scale of scales 2, the group scales' high bits 2 and low bits 4, indices 128
void iq4_xs(Bytes block, float* out) {
  for (int group = 0; group < 8; ++group) {
    const int level = field<2, 1>(block + 2, group) << 4 | field<4, 1>(block + 4, group);
    look_up<32>(block + 8 + 16 * group, kIq4Levels, times(load_half(block), level - 32), out + 32 * group);
  }
}

// exponent 1, E2M1 values 16
void mxfp4(Bytes block, float* out) { look_up<32>(block + 1, kFp4Levels, std::ldexp(1.0F, block[0] - 128), out); }

// an unsigned E4M3 scale for each group 4, E2M1 values 32
void nvfp4(Bytes block, float* out) {
  for (int group = 0; group < 4; ++group) {
    const int exponent = block[group] >> 3 & 15;
    const int mantissa = block[group] == 0x7f ? 0 : (block[group] & 7) + (exponent > 0 ? 8 : 0);  // NaN counts as 0.
    const float scale = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - 11);
    look_up<16>(block + 4 + 8 * group, kFp4Levels, scale, out + 16 * group);
  }
}

// scale of scales 2, indices' low bytes 32, and for each 32 weights 16 bits: 4 × 3 of indices, 3 of scale, a direction
void iq1_s(Bytes block, float* out) {
  for (int i = 0; i < 32; ++i) {
    const unsigned shared = load<uint16_t>(block + 34 + i / 4 * 2);
    const uint32_t entry = kIq1Codebook.entries[block[2 + i] | (shared >> (i % 4 * 3) & 7) << 8];
    expand<8>(entry, (shared >> 15) * 255, kIq1Levels, odd_multiple(load_half(block) / 8, shared >> 12 & 7),
              out + 8 * i);
  }
}

// indices' low bytes 32, their high bits and directions 16, four times 16 bits: 4 × 3 of scales, 4 of their scale
void iq1_m(Bytes block, float* out) {
  unsigned half = 0;
  for (int i = 0; i < 4; ++i) half |= static_cast<unsigned>(block[49 + 2 * i] >> 4) << (4 * i);
  const float scale = half_to_float(static_cast<uint16_t>(half)) / 8;
  for (int i = 0; i < 32; ++i) {
    const unsigned high = field<4, 1>(block + 32, i);
    const unsigned level = load<uint16_t>(block + 48 + i / 8 * 2) >> (i / 2 % 4 * 3) & 7;
    expand<8>(kIq1Codebook.entries[block[i] | (high & 7) << 8], (high >> 3) * 255, kIq1Levels,
              odd_multiple(scale, level), out + 8 * i);
  }
}

// scale of scales 2, and for each 32 weights: indices 4, then 4 × 7 bits of signs and 4 bits of scale
void iq2_xxs(Bytes block, float* out) {
  for (int i = 0; i < 32; ++i) {
    const Bytes group = block + 2 + i / 4 * 8;
    const auto shared = load<uint32_t>(group + 4);
    expand<8>(kIq2XxsCodebook.entries[group[i % 4]], even_signs(shared >> (i % 4 * 7)), kIq2Levels,
              odd_multiple(load_half(block) / 8, shared >> 28), out + 8 * i);
  }
}

// scale of scales 2, 9-bit indices with 7 bits of signs 64, scales 8
void iq2_xs(Bytes block, float* out) {
  for (int i = 0; i < 32; ++i) {
    const unsigned code = load<uint16_t>(block + 2 + 2 * i);
    expand<8>(kIq2XsCodebook.entries[code & 511], even_signs(code >> 9), kIq2Levels,
              odd_multiple(load_half(block) / 8, field<4, 1>(block + 66, i / 2)), out + 8 * i);
  }
}

// scale of scales 2, indices' low bytes 32, signs 32, indices' high bits 8, scales 8
void iq2_s(Bytes block, float* out) {
  for (int i = 0; i < 32; ++i) {
    expand<8>(kIq2SCodebook.entries[block[2 + i] | field<2, 1>(block + 66, i) << 8], block[34 + i], kIq2Levels,
              odd_multiple(load_half(block) / 8, field<4, 1>(block + 74, i / 2)), out + 8 * i);
  }
}

// scale of scales 2, indices 64, and for each 32 weights 4 × 7 bits of signs and 4 bits of scale
void iq3_xxs(Bytes block, float* out) {
  for (int i = 0; i < 64; ++i) {
    const auto shared = load<uint32_t>(block + 66 + i / 8 * 4);
    expand<4>(kIq3XxsCodebook.entries[block[2 + i]], even_signs(shared >> (i / 2 % 4 * 7)) >> (i % 2 * 4),
              kIq3XxsLevels, odd_multiple(load_half(block) / 4, shared >> 28), out + 4 * i);
  }
}

// scale of scales 2, indices' low bytes 64 and high bits 8, signs 32, scales 4
void iq3_s(Bytes block, float* out) {
  for (int i = 0; i < 64; ++i) {
    expand<4>(kIq3SCodebook.entries[block[2 + i] | field<1, 1>(block + 66, i) << 8], field<4, 1>(block + 74, i),
              kIq3SLevels, odd_multiple(load_half(block), field<4, 1>(block + 106, i / 8)), out + 4 * i);
  }
}

}  // namespace plimsoll::blocks
