#pragma once

// Loops over panels of which some are in memory and the others on their way from the disk.

#include <stdexcept>

#include "engine/steps/pass.h"
#include "engine/streaming/weight_stream.h"

namespace plimsoll {

/// Calls held(item, thread) for `held_items`, and arrived(parcel, panel, thread) for the ring's next `ordered_panels`.
/// Parcels go first, which keeps the disk busy, and the held items fill the time until there is one.
template <class Held, class Arrived>
void overlap_with_reads(const Pass& pass, ParcelRing& ring, int ordered_panels, int held_items, int grain,
                        const Held& held, const Arrived& arrived) {
  int done = 0;
  const auto do_held = [&](int count) {
    pass.pool.for_each(count, grain, [&](int item, int thread) { held(done + item, thread); });
    done += count;
  };
  constexpr int kGrainsBetweenLooks = 32;
  constexpr int kFewRows = 8;
  while (ordered_panels > 0) {
    const ParcelRing::Wave wave = ring.arrived(ordered_panels, done == held_items);
    if (wave.parcels == 0) {
      do_held(std::min(held_items - done, kGrainsBetweenLooks * grain * pass.pool.threads()));
      continue;
    }
    // With few rows, packing is most of the work, and it is fast only for a panel that follows the thread's last one.
    const int share = pass.rows < kFewRows ? (wave.panels - 1) / pass.pool.threads() + 1 : 1;
    pass.pool.for_each(wave.panels, std::max(grain, share), [&](int item, int thread) {
      int index = 0;
      for (; item >= ring[index].panels().size(); ++index) item -= ring[index].panels().size();
      arrived(ring[index], ring[index].panels().first + item, thread);
    });
    ordered_panels -= wave.panels;
    ring.release(wave);
  }
  do_held(held_items - done);
}

/// Calls body(panel, parcel, thread) for all the `panels` of a product. The parcel is null for a resident one.
template <class Body>
void for_panels(const Pass& pass, WeightId weight, int panels, int grain, const Body& body) {
  const auto held = [&](int panel, int thread) { body(panel, nullptr, thread); };
  const WeightPlace& place = pass.place(weight);
  if (place.kind == WeightPlace::Kind::kResident) return pass.pool.for_each(panels, grain, held);
  overlap_with_reads(pass, pass.stream->products(), panels - place.loaded_panels, place.loaded_panels, grain, held,
                     [&](const Parcel& parcel, int panel, int thread) {
                       if (parcel.panels().weights[0] != weight) throw std::logic_error("a product is out of its turn");
                       body(panel, &parcel, thread);
                     });
}

}  // namespace plimsoll
