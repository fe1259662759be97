// AVX2 with FMA and F16C: Haswell, Zen and later.
#if defined(__x86_64__)

#include <immintrin.h>

#include "kernels/generic/make_kernel_set.h"
#include "kernels/isa/instruction_sets.h"
#include "kernels/isa/load_eight.h"

namespace plimsoll {
namespace {

struct Avx2 {
  static constexpr int kLanes = 8;
  static constexpr int kIntegerTileTokens = 4;
  static constexpr int kFloatTileTokens = 6;
  using F = float __attribute__((vector_size(32)));
  using I = int32_t __attribute__((vector_size(32)));
  using U = uint32_t __attribute__((vector_size(32)));

  PLIMSOLL_INLINE static F fma(F a, F b, F c) { return _mm256_fmadd_ps(a, b, c); }
  PLIMSOLL_INLINE static I round(F values) { return reinterpret_cast<I>(_mm256_cvtps_epi32(values)); }
  PLIMSOLL_INLINE static float sum(F values) {
    __m128 four = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    four += _mm_movehl_ps(four, four);
    return four[0] + four[1];
  }
  PLIMSOLL_INLINE static float largest(F values) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    four = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ps(four, _mm_movehdup_ps(four))[0];
  }

  PLIMSOLL_INLINE static F load_half(const void* address) {
    return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(address)));
  }
  PLIMSOLL_INLINE static U load_uint8(const void* address) {
    return reinterpret_cast<U>(_mm256_cvtepu8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(address))));
  }
  PLIMSOLL_INLINE static U load_uint16(const void* address) {
    return reinterpret_cast<U>(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(address))));
  }
  PLIMSOLL_INLINE static void store_half(void* address, F values) {
    _mm_storeu_si128(static_cast<__m128i*>(address), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  PLIMSOLL_INLINE static void store_bytes(void* address, I values) {
    const auto all = reinterpret_cast<__m256i>(values);
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    _mm_storel_epi64(static_cast<__m128i*>(address), _mm_packs_epi16(shorts, shorts));
  }

  PLIMSOLL_INLINE static U look_up(const int8_t (&table)[16], U nibbles) {
    const __m256i repeated = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
    return reinterpret_cast<U>(_mm256_shuffle_epi8(repeated, reinterpret_cast<__m256i>(nibbles)));
  }
  template <int kEntries>
  PLIMSOLL_INLINE static U gather(const uint32_t* table, U indices) {
    return reinterpret_cast<U>(x86::load_eight<Avx2>(table, reinterpret_cast<__m256i>(indices)));
  }
  // Of unsigned 16-bit halves.
  PLIMSOLL_INLINE static U multiply_low(U a, U b) {
    return reinterpret_cast<U>(_mm256_mullo_epi16(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
  }
  PLIMSOLL_INLINE static U multiply_high(U a, U b) {
    return reinterpret_cast<U>(_mm256_mulhi_epu16(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
  }

  // Bytes up to 255 would saturate maddubs, so 8-bit weights stay signed and lend their sign to the inputs.
  static constexpr int kSignedOffsetBits = generic::kNoOffset;
  PLIMSOLL_INLINE static U from_signed(U bytes) { return bytes; }

  template <int kBits, int kSteps>
  struct Dot {
    U sum;
    __m256i shorts;

    PLIMSOLL_INLINE void add(U weights, U inputs, int step) {
      // This many pairs of products fit 16 bits: 8 × 2 × 15 × 127 is 30,480.
      constexpr int kRun = kBits <= 4 ? 8 : kBits == 5 ? 4 : kBits == 6 ? 2 : 1;
      const auto w = reinterpret_cast<__m256i>(weights);
      const auto x = reinterpret_cast<__m256i>(inputs);
      __m256i total =
          kBits == 8 ? _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w)) : _mm256_maddubs_epi16(w, x);
      if (step % kRun != 0) total = _mm256_add_epi16(shorts, total);
      // The empty statements stop the compiler from regrouping the additions, which would spill every product.
      if (step % kRun == kRun - 1 || step == kSteps - 1) {
        U result = sum + reinterpret_cast<U>(_mm256_madd_epi16(total, _mm256_set1_epi16(1)));
        asm("" : "+x"(result));
        sum = result;
      } else {
        asm("" : "+x"(total));
        shorts = total;
      }
    }
  };
};

}  // namespace

constinit const KernelSet kAvx2Kernels = generic::make_kernel_set<Avx2>("avx2");

}  // namespace plimsoll

#endif
