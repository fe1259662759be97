#pragma once

// Quantized weights times 8-bit activations. Every tile does the same arithmetic in the same order for one result:
// an exact integer sum for each part of a block, then one float update. So a token's logits do not depend on how
// many others are in its batch.

#include "kernels/generic/packed_block.h"

namespace plimsoll::generic {

/// Adds one part of one run of 32 weights to a tile of sums.
template <class S, class Format, int kVectors, int kTokens>
PLIMSOLL_INLINE void accumulate_part(const std::byte* block, int row, int sub, int part,
                                     const ActivationBlock* const (&inputs)[kTokens], int index,
                                     typename S::F (&totals)[kTokens][kVectors]) {
  using Code = typename Format::Code;
  using U = typename S::U;
  constexpr int kGroups = 8 / Code::kParts;
  const int which_sum = Code::kParts == 1 ? 0 : 1 + part;

  typename S::template Dot<Code::kBits, kGroups> dots[kTokens][kVectors];
  PLIMSOLL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    U start{};
    if constexpr (Code::kOffsetBits != kNoOffset) {
      start = (start + static_cast<uint32_t>(inputs[t][index].negated_sums[which_sum])) << Code::kOffsetBits;
    }
    PLIMSOLL_UNROLL
    for (int v = 0; v < kVectors; ++v) dots[t][v].sum = start;
  }

  Format formats[kVectors];
  PLIMSOLL_UNROLL
  for (int v = 0; v < kVectors; ++v) formats[v] = Format(block, row + v * S::kLanes);

  PLIMSOLL_UNROLL
  for (int step = 0; step < kGroups; ++step) {
    const int group = part * kGroups + step;
    U weights[kVectors];
    PLIMSOLL_UNROLL
    for (int v = 0; v < kVectors; ++v) weights[v] = formats[v].quants(sub, group);
    PLIMSOLL_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      const U four = U{} + load<S, uint32_t>(inputs[t][index].values + 4 * group);
      PLIMSOLL_UNROLL
      for (int v = 0; v < kVectors; ++v) dots[t][v].add(weights[v], four, step);
    }
  }

  PLIMSOLL_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Format& format = formats[v];
    const typename S::F scale = format.scale(sub, part);
    PLIMSOLL_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      const ActivationBlock& input = inputs[t][index];
      typename S::F total = S::fma(to_float<S>(dots[t][v].sum) * scale, splat<S>(input.scale), totals[t][v]);
      if constexpr (Code::kHasMinimum) {
        total = S::fma(format.minimum(sub, part), splat<S>(input.scaled_sums[which_sum]), total);
      }
      totals[t][v] = total;
    }
  }
}

/// All the rows of a panel for `kTokens` tokens. `kFromMemory`: the panel is not expected in the cache.
template <class S, class Format, int kTokens, bool kFromMemory>
void quantized_tile(const PanelTask& task, const std::byte* panel, int first_token) {
  constexpr int kVectors = kTileVectors<S, kTokens>;
  const int runs = task.columns / ActivationBlock::kValues;
  const ActivationBlock* inputs[kTokens];
  PLIMSOLL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    inputs[t] = reinterpret_cast<const ActivationBlock*>(task.input + input_row<S>(task.input_rows, first_token + t) *
                                                                          task.input_stride);
  }

  for (int row = 0; row < kPanelRows; row += kVectors * S::kLanes) {
    typename S::F totals[kTokens][kVectors] = {};
    const std::byte* block = panel;
    for (int run = 0; run < runs; run += Format::kSubBlocks, block += Format::kBytes) {
      // Unrolled, each load would stride by a whole block, and Zen 4 then streams at under two thirds of its speed.
      PLIMSOLL_KEEP_LOOP
      for (int sub = 0; sub < Format::kSubBlocks; ++sub) {
        constexpr int kShare = Format::kBytes / Format::kSubBlocks;
        if constexpr (kFromMemory) prefetch<S>(block + sub * kShare, kShare);
        PLIMSOLL_UNROLL
        for (int part = 0; part < Format::Code::kParts; ++part) {
          accumulate_part<S, Format>(block, row, sub, part, inputs, run + sub, totals);
        }
      }
    }
    PLIMSOLL_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      PLIMSOLL_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        store<S>(task.out + (first_token + t) * task.out_stride + row + v * S::kLanes, totals[t][v]);
      }
    }
  }
}

template <class S, class Format>
void unpack_panel(const std::byte* block, int columns, std::byte* out) {
  using Code = typename Format::Code;
  using Unpacked = UnpackedBlock<S, UnpackedCoding<S, Code>>;
  uint32_t rebias = 0;
  if constexpr (Code::kOffsetBits != kNoOffset) {
    rebias = ((1U << Unpacked::Code::kOffsetBits) - (1U << Code::kOffsetBits)) * 0x01010101U;
  }
  for (int column = 0; column < columns; column += Format::kSubBlocks * ActivationBlock::kValues) {
    for (int row = 0; row < kPanelRows; row += S::kLanes) {
      Format format(block, row);
      PLIMSOLL_KEEP_LOOP
      for (int sub = 0; sub < Format::kSubBlocks; ++sub) {
        constexpr int kShare = Format::kBytes / Format::kSubBlocks / (kPanelRows / S::kLanes);
        prefetch<S>(block + (row / S::kLanes * Format::kSubBlocks + sub) * kShare, kShare);
        const auto field = [&](int index) { return out + sub * Unpacked::kBytes + 4 * (index * kPanelRows + row); };
        // All before any store, which as far as the compiler knows could change the words that groups share.
        typename S::U quants[8];
        PLIMSOLL_UNROLL
        for (int group = 0; group < 8; ++group) quants[group] = format.quants(sub, group) + rebias;
        PLIMSOLL_UNROLL
        for (int group = 0; group < 8; ++group) store<S>(field(group), quants[group]);
        PLIMSOLL_UNROLL
        for (int part = 0; part < Code::kParts; ++part) {
          store<S>(field(Unpacked::kFirstScale + part), format.scale(sub, part));
          if constexpr (Code::kHasMinimum) store<S>(field(Unpacked::kFirstMinimum + part), format.minimum(sub, part));
        }
      }
    }
    block += Format::kBytes;
    out += Format::kSubBlocks * Unpacked::kBytes;
  }
}

/// Decode reads the packed panel once, decoding in registers. Prefill unpacks it once for all the tokens.
template <class S, class Format>
void quantized_panel(const PanelTask& task) {
  if (task.tokens <= 2) {
    for (int token = 0; token < task.tokens; ++token) quantized_tile<S, Format, 1, true>(task, task.panel, token);
    return;
  }
  unpack_panel<S, Format>(task.panel, task.columns, task.scratch);
  using Unpacked = UnpackedBlock<S, UnpackedCoding<S, typename Format::Code>>;
  for_token_tiles<S::kIntegerTileTokens>(task.tokens, [&](auto tokens, int first) {
    quantized_tile<S, Unpacked, tokens.value, false>(task, task.scratch, first);
  });
}

}  // namespace plimsoll::generic
