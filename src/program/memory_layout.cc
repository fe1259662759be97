#include "program/memory_layout.h"

#include "base/arithmetic.h"
#include "os/disk_file.h"

namespace plimsoll {
namespace {

constexpr uint64_t kCacheLine = 64;

/// Returns the old end, and moves it on by whole cache lines.
uint64_t append(uint64_t& end, uint64_t bytes) {
  return std::exchange(end, checked_add(end, round_up(bytes, kCacheLine)));
}

StateLayout place_state(const StateSpec& state, const RunConfig& config, MemoryLayout& layout) {
  if (state.kind == StateSpec::Kind::kRecurrent) {
    const uint64_t bytes = checked_mul(state.floats, sizeof(float));
    append(layout.recurrent_bytes, bytes);
    return {StateLayout::Kind::kFixed, append(layout.slot_bytes, bytes)};
  }
  const CacheShape head = cache_shape(state, config.kv);
  const uint64_t page_bytes = checked_mul(uint64_t{kPageTokens} * state.heads, head.key_bytes() + head.value_bytes());
  // A chunk is written before any of it attends, so the ring holds the chunk as well as its first token's window.
  const auto ring_pages = static_cast<int>(ceil_div(state.window + config.chunk - 1, kPageTokens));
  if (state.window > 0 && ring_pages < layout.pages_per_sequence) {
    return {StateLayout::Kind::kRing, append(layout.slot_bytes, checked_mul(page_bytes, ring_pages)), ring_pages};
  }
  const int pages = layout.pages_per_sequence * config.parallel;
  return {StateLayout::Kind::kPages, append(layout.page_pool.bytes, checked_mul(page_bytes, pages)), pages};
}

}  // namespace

CacheShape cache_shape(const StateSpec& state, KvType kv) {
  constexpr TensorType kTypes[] = {TensorType::F16, TensorType::F32, TensorType::Q8_0, TensorType::Q4_0};
  return {kTypes[static_cast<int>(kv)], state.key_width, state.value_width, state.values_in_keys};
}

uint64_t MemoryLayout::bytes_of(Part part) const {
  const uint64_t recurrent = slot_bytes == 0 ? 0 : slots.bytes / slot_bytes * recurrent_bytes;
  switch (part) {
    case Part::kWeights: return weights.bytes;
    case Part::kKvCache: return page_pool.bytes + slots.bytes - recurrent;
    case Part::kState: return recurrent;
    case Part::kSnapshots: return snapshots.bytes;
    case Part::kScratch: break;
  }
  return total_bytes - weights.bytes - page_pool.bytes - slots.bytes - snapshots.bytes;
}

MemoryLayout lay_out(const ModelSpec& spec, const RunConfig& config, const std::vector<Step>& steps,
                     uint64_t scratch_bytes, uint64_t thread_bytes) {
  MemoryLayout layout;
  const WeightPlacement& placement = layout.placement = place_weights(spec, steps, config.streaming);
  layout.weights.bytes = placement.held_bytes;
  layout.pages_per_sequence = static_cast<int>(ceil_div(config.context, kPageTokens));
  for (const StateSpec& state : spec.states) layout.states.push_back(place_state(state, config, layout));
  layout.slots.bytes = checked_mul(layout.slot_bytes, config.parallel);
  const int marks = config.draft_tokens > 0 && layout.recurrent_bytes > 0 ? 1 : 0;  // See StateStore::mark.
  layout.snapshots.bytes = checked_mul(layout.slot_bytes, config.snapshots + marks);
  layout.scratch.bytes = scratch_bytes;
  layout.thread_bytes = round_up(thread_bytes, kCacheLine) + placement.gathering_bytes + placement.packing_bytes;
  layout.thread_scratch.bytes = checked_mul(layout.thread_bytes, config.threads);

  for (Region* region : {&layout.weights, &layout.page_pool, &layout.slots, &layout.snapshots, &layout.scratch,
                         &layout.thread_scratch}) {
    // The gap lets attention read whole vectors at the end of a cache without meeting another thread's writes.
    region->offset = append(layout.total_bytes, checked_add(region->bytes, kCacheOverreadBytes));
  }
  if (placement.buffer_bytes() > 0) {
    layout.total_bytes = round_up(layout.total_bytes, os::kDirectAlignment);
    layout.read_buffers = {append(layout.total_bytes, placement.buffer_bytes() + kCacheOverreadBytes),
                           placement.buffer_bytes()};
  }
  return layout;
}

}  // namespace plimsoll
