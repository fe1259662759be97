// BF16 weights times activations rounded to BF16, two columns an instruction.
#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/generic/simd.h"
#include "backends/cpu/kernels/isa/instruction_sets.h"

namespace plimsoll {
namespace {

struct Bf16 {};
constexpr int kPairs = kBf16Columns / 2;
constexpr int kWidestTile = 12;  // 24 sums, of 32 registers.

template <int kTokens>
PLIMSOLL_INLINE void round_inputs(const float* const (&inputs)[kTokens], int column, uint32_t (&out)[kTokens][kPairs]) {
  constexpr int kFloatsAhead = 128;
  PLIMSOLL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    const float* values = inputs[t] + column;
    __builtin_prefetch(values + kFloatsAhead);
    __builtin_prefetch(values + kFloatsAhead + 16);
    generic::store<Bf16>(out[t], _mm512_cvtne2ps_pbh(_mm512_loadu_ps(values + 16), _mm512_loadu_ps(values)));
  }
}

PLIMSOLL_INLINE __m512 add_pairs(__m512 sum, __m512i weights, __m512i inputs) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs));
  return sum;
}

template <int kTokens>
void bf16_tile(const PanelTask& task, int first_token) {
  const float* inputs[kTokens];
  __m512 totals[kTokens][2];
  PLIMSOLL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    inputs[t] = reinterpret_cast<const float*>(task.input + generic::input_row<Bf16>(task.input_rows, first_token + t) *
                                                                task.input_stride);
    totals[t][0] = totals[t][1] = _mm512_setzero_ps();
  }
  // Inputs are rounded one run before they are needed, so that no product waits for them.
  alignas(64) uint32_t rounded[2][kTokens][kPairs];
  round_inputs(inputs, 0, rounded[0]);
  const std::byte* columns = task.panel;
  for (int run = 0; run < task.columns / kBf16Columns; ++run) {
    if (const int next = (run + 1) * kBf16Columns; next < task.columns) round_inputs(inputs, next, rounded[~run & 1]);
    PLIMSOLL_KEEP_LOOP
    for (int pair = 0; pair < kPairs; ++pair, columns += 2 * sizeof(__m512i)) {
      generic::prefetch<Bf16>(columns, 2 * sizeof(__m512i));
      const __m512i even = _mm512_loadu_si512(columns);
      const __m512i odd = _mm512_loadu_si512(columns + sizeof(__m512i));
      const __m512i low = _mm512_unpacklo_epi16(even, odd);
      const __m512i high = _mm512_unpackhi_epi16(even, odd);
      PLIMSOLL_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        const __m512i two = _mm512_set1_epi32(static_cast<int>(rounded[run & 1][t][pair]));
        totals[t][0] = add_pairs(totals[t][0], low, two);
        totals[t][1] = add_pairs(totals[t][1], high, two);
      }
    }
  }
  // Unpacking left the rows in alternating fours.
  const __m512i first = _mm512_setr_epi32(0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20, 21, 22, 23);
  const __m512i second = _mm512_add_epi32(first, _mm512_set1_epi32(8));
  PLIMSOLL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    float* out = task.out + (first_token + t) * task.out_stride;
    _mm512_storeu_ps(out, _mm512_permutex2var_ps(totals[t][0], first, totals[t][1]));
    _mm512_storeu_ps(out + 16, _mm512_permutex2var_ps(totals[t][0], second, totals[t][1]));
  }
}

void bf16_panel(const PanelTask& task) {
  int token = 0;
  // Eight at a time where twelve would leave too few for a fast last tile.
  for (int left = task.tokens; left >= 8; left = task.tokens - token) {
    const bool is_widest = left >= kWidestTile && left != 16;
    is_widest ? bf16_tile<kWidestTile>(task, token) : bf16_tile<8>(task, token);
    token += is_widest ? kWidestTile : 8;
  }
  generic::for_token_tiles<4>(
      task.tokens, [&](auto tokens, int first) { bf16_tile<tokens.value>(task, first); }, token);
}

double spin_bf16_multiplies(float* sink) {
  constexpr int kRounds = 4096;
  __m512 sums[2 * kWidestTile];
  PLIMSOLL_UNROLL
  for (int i = 0; i < 2 * kWidestTile; ++i) sums[i] = _mm512_set1_ps(static_cast<float>(i));
  const __m512i ones = _mm512_set1_epi16(0x3f80);
  for (int round = 0; round < kRounds; ++round) {
    PLIMSOLL_UNROLL
    for (__m512& sum : sums) sum = add_pairs(sum, ones, ones);
  }
  __m512 total = _mm512_setzero_ps();
  PLIMSOLL_UNROLL
  for (const __m512& sum : sums) total += sum;
  *sink = total[0];
  return 2.0 * kRounds * 2 * kWidestTile * kBf16Columns;
}

}  // namespace

constinit const Bf16Kernels kAvx512Bf16Kernels = {bf16_panel, spin_bf16_multiplies};

}  // namespace plimsoll

#endif
