#include "engine/resident_weights.h"

#include "engine/weight_reader.h"

namespace plimsoll {

ResidentWeights::ResidentWeights(const Program& program, const Checkpoint& checkpoint, std::byte* arena,
                                 ThreadPool& pool, const OnLoadProgress& on_progress)
    : base_(arena + program.layout.weights.offset), offsets_(program.layout.weight_offsets) {
  const MemoryLayout& layout = program.layout;
  for (size_t id = 0; id < offsets_.size(); ++id) {
    if (on_progress) on_progress(offsets_[id], layout.weights.bytes);
    const WeightReader reader(checkpoint, program.spec->weights[id]);
    pool.for_each(reader.pieces(), 1, [&](int piece, int thread) {
      reader.read(piece, arena + layout.thread_scratch.offset + thread * layout.thread_bytes, base_ + offsets_[id]);
    });
  }
  if (on_progress) on_progress(layout.weights.bytes, layout.weights.bytes);
}

}  // namespace plimsoll
