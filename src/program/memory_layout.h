#pragma once

#include <cstdint>
#include <vector>

#include "kernels/kernel_set.h"
#include "model/model_spec.h"
#include "program/run_config.h"
#include "program/weight_placement.h"

namespace plimsoll {

/// The parts that a plan reports.
enum class Part { kWeights, kKvCache, kState, kSnapshots, kScratch };

struct Region {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

/// Where one StateSpec lives.
struct StateLayout {
  enum class Kind {
    kPages,  ///< In the pool of pages that all sequences share.
    kRing,   ///< A window's last positions, in each sequence's slot.
    kFixed,  ///< Recurrent state, in each sequence's slot.
  };

  Kind kind = Kind::kPages;
  uint64_t offset = 0;  ///< In the pool, or in a slot. For each head: its key pages, then its value pages.
  int pages = 0;        ///< For each head.
};

/// Every byte that the engine holds, as offsets into one mapping. The planner sums it and the engine maps it.
struct MemoryLayout {
  Region weights;
  Region page_pool;
  Region slots;      ///< `slot_bytes` for each sequence.
  Region snapshots;  ///< And for each snapshot.
  Region scratch;
  Region thread_scratch;  ///< `thread_bytes` for each thread.
  Region read_buffers;    ///< Aligned for direct reads.
  uint64_t total_bytes = 0;

  WeightPlacement placement;
  std::vector<StateLayout> states;
  int pages_per_sequence = 0;
  uint64_t slot_bytes = 0;
  uint64_t recurrent_bytes = 0;  ///< The part of a slot that is not a window.
  uint64_t thread_bytes = 0;     ///< It ends with the placement's bytes for gathering and for packing.

  /// The five parts add up to `total_bytes`; padding and the buffers for reads count as scratch.
  uint64_t bytes_of(Part part) const;
};

CacheShape cache_shape(const StateSpec& state, KvType kv);

MemoryLayout lay_out(const ModelSpec& spec, const RunConfig& config, const std::vector<Step>& steps,
                     uint64_t scratch_bytes, uint64_t thread_bytes);

}  // namespace plimsoll
