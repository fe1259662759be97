#pragma once

// A GenerateProfile says where the time of a generation went.

#include <cstdint>

namespace plimsoll {

/// The time that one part of a phase took, and the work that the Program says it did.
struct PartProfile {
  double ms = 0;
  uint64_t bytes = 0;       ///< Weights and cache read.
  uint64_t operations = 0;  ///< A multiply-add counts two.

  bool operator==(const PartProfile&) const = default;
};

/// Prefill or decode. The six parts add up to the phase's time.
struct PhaseProfile {
  uint64_t tokens = 0;
  PartProfile gemm_attn;
  PartProfile gemm_ffn;
  PartProfile gemm_lm_head;
  PartProfile attention;
  PartProfile io_wait;  ///< Its bytes are all that were read from the disk, waited for or not.
  PartProfile other;
  /// In `expert_cache` mode, the experts that passes found in the pool, and those that they read.
  uint64_t expert_hits = 0;
  uint64_t expert_misses = 0;

  bool operator==(const PhaseProfile&) const = default;
};

/// Where a generation's time went. The six parts cover both phases, and add up to `prefill_ms + decode_ms`.
struct GenerateProfile {
  double prefill_ms = 0;
  double decode_ms = 0;
  double gemm_attn_ms = 0;  ///< Q, K, V and output projections.
  double gemm_ffn_ms = 0;   ///< Gate, up, down, router and experts.
  double gemm_lm_head_ms = 0;
  double attention_ms = 0;
  double io_wait_ms = 0;
  double other_ms = 0;
  PhaseProfile prefill;
  PhaseProfile decode;

  /// Fills the totals from the two phases.
  static GenerateProfile from_phases(const PhaseProfile& prefill, const PhaseProfile& decode);

  bool operator==(const GenerateProfile&) const = default;
};

}  // namespace plimsoll
