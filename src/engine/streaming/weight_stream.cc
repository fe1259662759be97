#include "engine/streaming/weight_stream.h"

#include <algorithm>

#include "os/read_queue.h"

namespace plimsoll {
namespace {

std::vector<Parcel> parcels_in(const MemoryLayout& layout, const StoredWeights& stored, std::byte* arena) {
  const WeightPlacement& placement = layout.placement;
  std::vector<Parcel> parcels;
  parcels.reserve(placement.stream_ring.slots + placement.expert_ring.slots + 1);
  std::byte* next = arena + layout.read_buffers.offset;
  for (const RingShape& ring : {placement.stream_ring, placement.expert_ring, {1, placement.row_buffer_bytes}}) {
    for (int i = 0; i < ring.slots; ++i, next += ring.slot_bytes)
      parcels.emplace_back(stored, std::span(next, ring.slot_bytes));
  }
  return parcels;
}

size_t most_experts_in(const WeightPlacement& placement) {
  int most = 0;
  for (const ExpertLayer& layer : placement.expert_layers) most = std::max(most, layer.experts);
  return most;
}

}  // namespace

WeightStream::WeightStream(const Program& program, const Checkpoint& checkpoint, std::byte* arena)
    : placement_(program.layout.placement),
      stored_(program, checkpoint),
      parcels_(parcels_in(program.layout, stored_, arena)),
      courier_(os::open_read_queue(stored_.files(), static_cast<int>(parcels_.size()) * WeightPlacement::kMostReads,
                                   Streaming::kReaderThreads)),
      products_(std::span(parcels_).first(placement_.stream_ring.slots), 2 * placement_.products.size(), courier_),
      missing_experts_(std::span(parcels_).subspan(placement_.stream_ring.slots, placement_.expert_ring.slots),
                       2 * most_experts_in(placement_), courier_),
      cache_(placement_) {
  held_experts_.reserve(most_experts_in(placement_));
  order_products(false);
}

void WeightStream::order_products(bool logit_rows_only) {
  for (const StreamedProduct& product : placement_.products) {
    if (product.logit_rows_only == logit_rows_only)
      products_.order({product.weights, product.first_panel, product.end_panel});
  }
}

// Every pass starts with the same products, so those are always on order. The rest depend on the batch.
void WeightStream::begin_pass(bool needs_logits) {
  if (needs_logits) order_products(true);
  order_products(false);
}

double WeightStream::report(PhaseProfile& profile) {
  const Courier::Tally tally = courier_.take_tally();
  profile.io_wait.ms += 1000 * tally.waited_seconds;
  profile.io_wait.bytes += tally.bytes;
  profile.expert_hits += std::exchange(hits_, 0);
  profile.expert_misses += std::exchange(misses_, 0);
  return tally.waited_seconds;
}

std::span<const int> WeightStream::order_experts(int layer, std::span<const int32_t> starts, int rows) {
  const std::span<const ExpertCache::Expert> experts = cache_.visit(layer, starts, rows);
  const ExpertLayer& placed = placement_.expert_layers[layer];
  for (const WeightPair& weights : {placed.expand, WeightPair{placed.down, kNoWeight}}) {
    const int panels = stored_.spec().weights[weights[0]].shape.panels();
    for (int i = 0; i < placed.experts; ++i) {
      if (experts[i].is_missing) missing_experts_.order({weights, i * panels, (i + 1) * panels});
    }
  }
  held_experts_.clear();
  for (int i = 0; i < placed.experts; ++i) {
    if (experts[i].is_missing) {
      ++misses_;
    } else if (starts[i + 1] > starts[i]) {
      held_experts_.push_back(i);
    }
  }
  hits_ += held_experts_.size();
  return held_experts_;
}

int WeightStream::fetch_rows(WeightId table, std::span<const Token> rows) {
  Parcel& parcel = parcels_.back();
  const int count = parcel.plan_rows(table, rows);
  courier_.send(parcel);
  courier_.wait_for(parcel);
  courier_.count_as_used(parcel);
  if (stored_.has_checksums(table)) {
    for (const Token row : rows.first(count)) stored_.check_once(table, 0, row / kPanelRows, nullptr);
  }
  return count;
}

}  // namespace plimsoll
