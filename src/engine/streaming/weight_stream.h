#pragma once

#include "engine/streaming/expert_cache.h"
#include "engine/streaming/parcel_ring.h"
#include "plimsoll/generate_profile.h"

namespace plimsoll {

/// The weights that are not resident, on their way from the disk. Only the thread that drives the pass calls it, and
/// after an exception it is of no more use.
class WeightStream {
 public:
  /// Starts to read the first pass's weights.
  WeightStream(const Program& program, const Checkpoint& checkpoint, std::byte* arena);

  const char* method() const { return courier_.method(); }

  void begin_pass(bool needs_logits);
  /// Throws unless what has been read so far is of the files as they were opened.
  void check_files() const {
    if (!stored_.is_damaged()) check_unchanged(stored_.files());  // A damaged cache is gone because we removed it.
  }
  /// Adds what has been read and waited for since the last call, and returns the wait in seconds.
  double report(PhaseProfile& profile);

  /// The streamed products' panels, in the order of the steps. It runs on into the next pass.
  ParcelRing& products() { return products_; }

  /// Orders the layer's missing experts: the gate and up of each in turn, and then the down of each. Returns those
  /// of its experts with tokens that need no read. The arguments are ExpertCache::visit's.
  std::span<const int> order_experts(int layer, std::span<const int32_t> starts, int rows);
  std::span<const ExpertCache::Expert> experts_of(int layer) const { return cache_.experts_of(layer); }
  ParcelRing& missing_experts() { return missing_experts_; }

  /// Reads some of these rows, from the first, into table_rows(), and returns how many.
  int fetch_rows(WeightId table, std::span<const Token> rows);
  const Parcel& table_rows() const { return parcels_.back(); }

 private:
  void order_products(bool logit_rows_only);

  const WeightPlacement& placement_;
  StoredWeights stored_;
  std::vector<Parcel> parcels_;  ///< The slots of both rings, and last the one for rows.
  Courier courier_;              ///< After the parcels, so that its reads end before they do.
  ParcelRing products_;
  ParcelRing missing_experts_;
  ExpertCache cache_;
  std::vector<int> held_experts_;
  uint64_t hits_ = 0;
  uint64_t misses_ = 0;
};

}  // namespace plimsoll
