#include "engine/streaming/parcel_ring.h"

#include <algorithm>
#include <stdexcept>

#include "base/stopwatch.h"
#include "os/read_queue.h"

namespace plimsoll {

void Courier::send(Parcel& parcel) {
  for (os::Read& read : parcel.reads()) queue_->add(read);
  queue_->submit();
}

bool Courier::has_arrived(Parcel& parcel) {
  return std::ranges::all_of(parcel.reads(), [&](const os::Read& read) { return queue_->has_ended(read); });
}

void Courier::wait_for(Parcel& parcel) {
  if (has_arrived(parcel)) return;
  const Stopwatch waiting;
  for (const os::Read& read : parcel.reads()) queue_->wait_for(read);
  tally_.waited_seconds += waiting.seconds();
}

void ParcelRing::order(const PanelRun& run) {
  if (open_orders_ == orders_.size()) throw std::logic_error("a ring has more orders than a pass gives");
  orders_[(first_order_ + open_orders_++) % orders_.size()] = run;
  refill();
}

void ParcelRing::refill() {
  while (open_orders_ > 0 && busy_slots_ < slots_.size()) {
    Parcel& parcel = slot(busy_slots_++);
    PanelRun& run = orders_[first_order_];
    parcel.plan_panels(run);
    courier_.send(parcel);
    run.first = parcel.panels().end;
    if (run.size() > 0) continue;
    first_order_ = (first_order_ + 1) % orders_.size();
    --open_orders_;
  }
}

ParcelRing::Wave ParcelRing::arrived(int most_panels, bool waits) {
  if (waits && busy_slots_ == 0) throw std::logic_error("a step waits for weights that nobody has ordered");
  if (waits) courier_.wait_for(slot(0));
  // A wave's slots are idle until all of it is computed, so most of the ring is left to the disk.
  const auto most = static_cast<int>(std::min(busy_slots_, std::max<size_t>(1, slots_.size() / 4)));
  Wave wave;
  while (wave.parcels < most && wave.panels < most_panels && courier_.has_arrived(slot(wave.parcels))) {
    slot(wave.parcels).check_panels();
    wave.panels += slot(wave.parcels++).panels().size();
  }
  return wave;
}

void ParcelRing::release(const Wave& wave) {
  for (int i = 0; i < wave.parcels; ++i) courier_.count_as_used(slot(i));
  first_slot_ = (first_slot_ + wave.parcels) % slots_.size();
  busy_slots_ -= wave.parcels;
  refill();
}

}  // namespace plimsoll
