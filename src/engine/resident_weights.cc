#include "engine/resident_weights.h"

#include "engine/weight_reader.h"

namespace plimsoll {

ResidentWeights::ResidentWeights(const Program& program, const Checkpoint& checkpoint, std::byte* arena,
                                 ThreadPool& pool, const OnLoadProgress& on_progress)
    : base_(arena + program.layout.weights.offset), offsets_(program.layout.weight_offsets) {
  const MemoryLayout& layout = program.layout;
  for (size_t id = 0; id < offsets_.size(); ++id) {
    if (on_progress) on_progress(offsets_[id], layout.weights.bytes);
    const Weight& weight = program.spec->weights[id];
    for (int slice = 0; slice < weight.slices; ++slice) {
      const WeightReader reader(checkpoint, weight, slice);
      std::byte* out = base_ + offsets_[id] + slice * weight.slice_bytes();
      pool.for_each(reader.pieces(), 1, [&](int piece, int thread) {
        reader.read(piece, arena + layout.thread_scratch.offset + thread * layout.thread_bytes, out);
      });
    }
  }
  if (on_progress) on_progress(layout.weights.bytes, layout.weights.bytes);
}

}  // namespace plimsoll
