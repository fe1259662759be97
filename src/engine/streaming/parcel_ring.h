#pragma once

#include <utility>
#include <vector>

#include "engine/streaming/parcel.h"
#include "os/read_queue.h"

namespace plimsoll {

/// Fetches parcels, and keeps the account of that.
class Courier {
 public:
  struct Tally {
    double waited_seconds = 0;
    uint64_t bytes = 0;  ///< Of the parcels that have been used.
  };

  explicit Courier(std::unique_ptr<os::ReadQueue> queue) : queue_(std::move(queue)) {}

  const char* method() const { return queue_->name(); }
  void send(Parcel& parcel);
  bool has_arrived(Parcel& parcel);
  void wait_for(Parcel& parcel);
  void count_as_used(const Parcel& parcel) { tally_.bytes += parcel.bytes(); }
  /// Since the last call.
  Tally take_tally() { return std::exchange(tally_, {}); }

 private:
  std::unique_ptr<os::ReadQueue> queue_;
  Tally tally_;
};

/// Turns a queue of orders into parcels, in the same order. Every slot that is not being used is being filled.
class ParcelRing {
 public:
  /// The parcels at the front, and their panels.
  struct Wave {
    int parcels = 0;
    int panels = 0;
  };

  /// `slots` and `courier` must outlive it.
  ParcelRing(std::span<Parcel> slots, size_t most_orders, Courier& courier)
      : slots_(slots), orders_(most_orders), courier_(courier) {}

  void order(const PanelRun& run);
  /// The parcels that have arrived, within the next `most_panels`. With `waits`, at least one.
  Wave arrived(int most_panels, bool waits);
  const Parcel& operator[](int index) const { return slots_[(first_slot_ + index) % slots_.size()]; }
  /// Gives the wave's slots to the next orders.
  void release(const Wave& wave);

 private:
  Parcel& slot(size_t index) { return slots_[(first_slot_ + index) % slots_.size()]; }
  void refill();

  std::span<Parcel> slots_;
  size_t first_slot_ = 0;
  size_t busy_slots_ = 0;
  std::vector<PanelRun> orders_;
  size_t first_order_ = 0;
  size_t open_orders_ = 0;
  Courier& courier_;
};

}  // namespace plimsoll
