#include "formats/dequantize.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "base/half.h"

namespace plimsoll {
namespace {

using Bytes = const uint8_t*;

template <class T>
T load(Bytes bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

float load_half(Bytes bytes) { return half_to_float(load<uint16_t>(bytes)); }

/// Field `index` of an array of `kBits`-bit fields. Every type packs alike: `kRun` neighbouring fields take the lowest
/// bits of `kRun` bytes, the next `kRun` take the bits above, and so on until those bytes are full.
template <int kBits, int kRun>
int field(Bytes bytes, int index) {
  constexpr int kPerByte = 8 / kBits;
  const int run = index / kRun;
  return bytes[run / kPerByte * kRun + index % kRun] >> (run % kPerByte * kBits) & ((1 << kBits) - 1);
}

float times(float scale, int value) { return scale * static_cast<float>(value); }

// Each function below decodes one block. Its comment lists the block's parts, with their sizes in bytes.

// scale 2, values 16
void q4_0(Bytes block, float* out) {
  const float scale = load_half(block);
  for (int i = 0; i < 32; ++i) out[i] = times(scale, field<4, 16>(block + 2, i) - 8);
}

// scale 2, offset 2, values 16
void q4_1(Bytes block, float* out) {
  const float scale = load_half(block);
  const float offset = load_half(block + 2);
  for (int i = 0; i < 32; ++i) out[i] = times(scale, field<4, 16>(block + 4, i)) + offset;
}

// high bits 4, low bits 16
int five_bits(Bytes bits, int index) { return field<1, 1>(bits, index) << 4 | field<4, 16>(bits + 4, index); }

// scale 2, values 20
void q5_0(Bytes block, float* out) {
  const float scale = load_half(block);
  for (int i = 0; i < 32; ++i) out[i] = times(scale, five_bits(block + 2, i) - 16);
}

// scale 2, offset 2, values 20
void q5_1(Bytes block, float* out) {
  const float scale = load_half(block);
  const float offset = load_half(block + 2);
  for (int i = 0; i < 32; ++i) out[i] = times(scale, five_bits(block + 4, i)) + offset;
}

// scale 2, values 32
void q8_0(Bytes block, float* out) {
  const float scale = load_half(block);
  for (int i = 0; i < 32; ++i) out[i] = times(scale, static_cast<int8_t>(block[2 + i]));
}

// a scale and a minimum for each group 16, values 64, scale of scales 2, scale of minimums 2
void q2_k(Bytes block, float* out) {
  for (int group = 0; group < 16; ++group) {
    const float scale = times(load_half(block + 80), block[group] & 15);
    const float minimum = times(load_half(block + 82), block[group] >> 4);
    for (int i = 16 * group; i < 16 * (group + 1); ++i) out[i] = times(scale, field<2, 32>(block + 16, i)) - minimum;
  }
}

// high bits 32, low bits 64, the group scales' low bits 8 and high bits 4, scale of scales 2
void q3_k(Bytes block, float* out) {
  for (int group = 0; group < 16; ++group) {
    const int level = field<2, 4>(block + 104, group) << 4 | field<4, 8>(block + 96, group);
    const float scale = times(load_half(block + 108), level - 32);
    for (int i = 16 * group; i < 16 * (group + 1); ++i) {
      out[i] = times(scale, (field<1, 32>(block, i) << 2 | field<2, 32>(block + 32, i)) - 4);
    }
  }
}

/// Q4_K and Q5_K start alike: scale of scales 2, scale of minimums 2, six-bit scales and minimums 12.
template <class Value>
void groups_with_minimums(Bytes block, float* out, Value value) {
  // The first four groups have a byte each. The others have a nibble of the last four bytes, and those bytes' top bits.
  const auto six_bits = [packed = block + 4](int group, int is_minimum) {
    const int own = packed[4 * is_minimum + group % 4];
    return group < 4 ? own & 63 : (own >> 6) << 4 | (packed[4 + group] >> (4 * is_minimum) & 15);
  };
  for (int group = 0; group < 8; ++group) {
    const float scale = times(load_half(block), six_bits(group, 0));
    const float minimum = times(load_half(block + 2), six_bits(group, 1));
    for (int i = 32 * group; i < 32 * (group + 1); ++i) out[i] = times(scale, value(i)) - minimum;
  }
}

// scales 16, values 128
void q4_k(Bytes block, float* out) {
  groups_with_minimums(block, out, [&](int i) { return field<4, 32>(block + 16, i); });
}

// scales 16, high bits 32, low bits 128
void q5_k(Bytes block, float* out) {
  groups_with_minimums(block, out,
                       [&](int i) { return field<1, 32>(block + 16, i) << 4 | field<4, 32>(block + 48, i); });
}

// low bits 128, high bits 64, group scales 16, scale of scales 2
void q6_k(Bytes block, float* out) {
  for (int group = 0; group < 16; ++group) {
    const float scale = times(load_half(block + 208), static_cast<int8_t>(block[192 + group]));
    for (int i = 16 * group; i < 16 * (group + 1); ++i) {
      out[i] = times(scale, (field<2, 32>(block + 128, i) << 4 | field<4, 64>(block, i)) - 32);
    }
  }
}

constexpr float kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

void look_up_32(Bytes indices, const float (&levels)[16], float scale, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = scale * levels[field<4, 16>(indices, i)];
}

// scale 2, indices 16
void iq4_nl(Bytes block, float* out) { look_up_32(block + 2, kIq4Levels, load_half(block), out); }

// scale of scales 2, the group scales' high bits 2 and low bits 4, indices 128
void iq4_xs(Bytes block, float* out) {
  for (int group = 0; group < 8; ++group) {
    const int level = field<2, 1>(block + 2, group) << 4 | field<4, 1>(block + 4, group);
    look_up_32(block + 8 + 16 * group, kIq4Levels, times(load_half(block), level - 32), out + 32 * group);
  }
}

// exponent 1, E2M1 values 16
void mxfp4(Bytes block, float* out) {
  // The levels are doubled and the scale is halved, which keeps the largest exponent's scale finite.
  constexpr float kDoubledLevels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  look_up_32(block + 1, kDoubledLevels, std::ldexp(1.0F, block[0] - 128), out);
}

using Decoder = void (*)(const TensorTypeInfo& info, Bytes stored, std::span<float> out);

template <void (*kDecodeBlock)(Bytes, float*)>
void blocks(const TensorTypeInfo& info, Bytes stored, std::span<float> out) {
  for (size_t i = 0; i < out.size() / info.block_values; ++i) {
    kDecodeBlock(stored + i * info.block_bytes, out.data() + i * info.block_values);
  }
}

void floats(const TensorTypeInfo& /*info*/, Bytes stored, std::span<float> out) {
  if (!out.empty()) std::memcpy(out.data(), stored, out.size_bytes());
}

/// half_to_float with masks in place of its branches, which would keep a loop from being vectorised.
inline float widen_half(uint16_t half) {
  constexpr uint32_t kRebias = 112U << 23;
  const uint32_t exponent = half & 0x7c00U;
  const uint32_t if_special = -static_cast<uint32_t>(exponent == 0x7c00U);
  const uint32_t if_subnormal = -static_cast<uint32_t>(exponent == 0);
  const uint32_t normal = ((half & 0x7fffU) << 13) + kRebias + (kRebias & if_special);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(half & 0x3ff) * 0x1p-24F);
  return std::bit_cast<float>((half & 0x8000U) << 16 | (subnormal & if_subnormal) | (normal & ~if_subnormal));
}

template <float (*kWiden)(uint16_t)>
void halves(const TensorTypeInfo& /*info*/, Bytes stored, std::span<float> out) {
  // A fixed count, copied apart from `out`, lets the compiler vectorise at -O2.
  constexpr size_t kRun = 16;
  size_t done = 0;
  for (; done + kRun <= out.size(); done += kRun) {
    uint16_t run[kRun];
    std::memcpy(run, stored + 2 * done, sizeof run);
    for (size_t i = 0; i < kRun; ++i) out[done + i] = kWiden(run[i]);
  }
  for (; done < out.size(); ++done) out[done] = kWiden(load<uint16_t>(stored + 2 * done));
}

Decoder find_decoder(TensorType type) {
  switch (type) {
    case TensorType::F32: return floats;
    case TensorType::F16: return halves<widen_half>;
    case TensorType::BF16: return halves<bfloat_to_float>;
    case TensorType::Q4_0: return blocks<q4_0>;
    case TensorType::Q4_1: return blocks<q4_1>;
    case TensorType::Q5_0: return blocks<q5_0>;
    case TensorType::Q5_1: return blocks<q5_1>;
    case TensorType::Q8_0: return blocks<q8_0>;
    case TensorType::Q2_K: return blocks<q2_k>;
    case TensorType::Q3_K: return blocks<q3_k>;
    case TensorType::Q4_K: return blocks<q4_k>;
    case TensorType::Q5_K: return blocks<q5_k>;
    case TensorType::Q6_K: return blocks<q6_k>;
    case TensorType::IQ4_NL: return blocks<iq4_nl>;
    case TensorType::IQ4_XS: return blocks<iq4_xs>;
    case TensorType::MXFP4: return blocks<mxfp4>;
    default: return nullptr;
  }
}

}  // namespace

bool can_dequantize(TensorType type) { return find_decoder(type) != nullptr; }

void dequantize(TensorType type, const std::byte* stored, std::span<float> out) {
  const Decoder decode = find_decoder(type);
  if (decode == nullptr) {
    fail(ErrorKind::kBadModel, "unsupported_tensor_type",
         "{} tensors cannot be decoded; download another quantization, such as Q4_K_M or Q8_0", type_info(type).name);
  }
  decode(type_info(type), reinterpret_cast<Bytes>(stored), out);
}

}  // namespace plimsoll
