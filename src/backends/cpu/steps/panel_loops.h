#pragma once

// These loops cover panels of which some are in memory and the others on their way from the disk.

#include <stdexcept>

#include "backends/cpu/steps/cpu_pass.h"
#include "engine/weights/weight_stream.h"

namespace plimsoll {

/// Calls held(item, thread) for `held_items`, and arrived(buffer, panel, thread) for the ring's next
/// `requested_panels`. Read buffers go first, which keeps the disk busy, and the held items fill the time until there
/// is one.
template <class Held, class Arrived>
void overlap_with_reads(const CpuPass& pass, ReadRing& ring, int requested_panels, int held_items, int grain,
                        const Held& held, const Arrived& arrived) {
  int done = 0;
  const auto do_held = [&](int count) {
    pass.pool.for_each(count, grain, [&](int item, int thread) { held(done + item, thread); });
    done += count;
  };
  constexpr int kGrainsBetweenLooks = 32;
  constexpr int kFewRows = 8;
  while (requested_panels > 0) {
    const ReadRing::Ready ready = ring.arrived(requested_panels, done == held_items);
    if (ready.buffers == 0) {
      do_held(std::min(held_items - done, kGrainsBetweenLooks * grain * pass.pool.threads()));
      continue;
    }
    // With few rows, packing is most of the work, and it is fast only for a panel that follows the thread's last one.
    const int share = pass.rows < kFewRows ? (ready.panels - 1) / pass.pool.threads() + 1 : 1;
    pass.pool.for_each(ready.panels, std::max(grain, share), [&](int item, int thread) {
      int index = 0;
      for (; item >= ring[index].panels().size(); ++index) item -= ring[index].panels().size();
      arrived(ring[index], ring[index].panels().first + item, thread);
    });
    requested_panels -= ready.panels;
    ring.release(ready);
  }
  do_held(held_items - done);
}

/// Calls body(panel, buffer, thread) for all the `panels` of a product. The buffer is null for a resident one.
template <class Body>
void for_panels(const CpuPass& pass, WeightId weight, int panels, int grain, const Body& body) {
  const auto held = [&](int panel, int thread) { body(panel, nullptr, thread); };
  const WeightPlace& place = pass.place(weight);
  if (place.kind == WeightPlace::Kind::kResident) return pass.pool.for_each(panels, grain, held);
  overlap_with_reads(pass, pass.forward.stream->products(), panels - place.loaded_panels, place.loaded_panels, grain,
                     held, [&](const ReadBuffer& fetched, int panel, int thread) {
                       if (fetched.panels().weights[0] != weight)
                         throw std::logic_error("a product is out of its turn");
                       body(panel, &fetched, thread);
                     });
}

}  // namespace plimsoll
