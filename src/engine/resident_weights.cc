#include "engine/resident_weights.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/arithmetic.h"
#include "engine/panel_checksums.h"
#include "engine/streaming/stored_weights.h"
#include "engine/weight_reader.h"
#include "os/disk_file.h"

namespace plimsoll {
namespace {

/// Long enough for a disk to be at its best with one read from each thread.
constexpr uint64_t kPlainTaskBytes = 2 * kMiB;
constexpr uint64_t kConvertingTaskBytes = 256 * kKiB;

/// Cuts the whole model into tasks, each a run of the pieces of one slice.
class Loader {
 public:
  Loader(const Program& program, const Checkpoint& checkpoint, std::byte* arena)
      : program_(program), checkpoint_(checkpoint), arena_(arena), checksums_(*program.spec, checkpoint) {
    cuts_.reserve(program.spec->weights.size());
    for (const Weight& weight : program.spec->weights) {
      const WeightPlace& place = program.layout.placement.places[cuts_.size()];
      const int64_t pieces = WeightReader(checkpoint, weight, 0).pieces();
      const uint64_t piece_bytes = std::max<uint64_t>(1, weight.slice_bytes() / pieces);
      const uint64_t task_bytes = is_plain(weight) ? kPlainTaskBytes : kConvertingTaskBytes;
      const auto run = static_cast<int64_t>(std::max<uint64_t>(1, task_bytes / piece_bytes));
      const int64_t loaded = place.kind == WeightPlace::Kind::kResident ? pieces * weight.slices : place.loaded_panels;
      cuts_.push_back({tasks_, pieces, run, loaded, piece_bytes});
      tasks_ += loaded / pieces * ceil_div(pieces, run) + ceil_div(loaded % pieces, run);
    }
    if (tasks_ > std::numeric_limits<int>::max()) fail_size_overflow();
  }

  int tasks() const { return static_cast<int>(tasks_); }

  /// Returns the bytes that it has filled.
  uint64_t load(uint64_t task, int thread) const {
    const auto id = std::ranges::upper_bound(cuts_, task, {}, &Cut::first_task) - cuts_.begin() - 1;
    const Cut& cut = cuts_[id];
    const uint64_t runs = ceil_div(cut.pieces, cut.run);
    const auto slice = static_cast<int>((task - cut.first_task) / runs);
    const auto first = static_cast<int>((task - cut.first_task) % runs * cut.run);
    const auto end = static_cast<int>(std::min({first + cut.run, cut.pieces, cut.loaded - slice * cut.pieces}));

    const MemoryLayout& layout = program_.layout;
    const Weight& weight = program_.spec->weights[id];
    const WeightPlace& place = layout.placement.places[id];
    const bool is_pooled = place.kind == WeightPlace::Kind::kPooled;
    const int position = slice + (is_pooled ? layout.placement.expert_layers[place.expert_layer].first_slot : 0);
    std::byte* out = arena_ + layout.weights.offset + place.offset + position * place.stride;
    std::byte* staging = arena_ + layout.thread_scratch.offset + thread * layout.thread_bytes;
    if (is_plain(weight)) {
      load_plain(static_cast<WeightId>(id), slice, first, end, staging, out);
    } else {
      const WeightReader reader(checkpoint_, weight, slice);
      for (int piece = first; piece < end; ++piece) reader.read(piece, staging, out);
    }
    return (end - first) * cut.piece_bytes;
  }

 private:
  struct Cut {
    uint64_t first_task;
    int64_t pieces;  ///< In a slice.
    int64_t run;     ///< In a task.
    int64_t loaded;  ///< In all its slices.
    uint64_t piece_bytes;
  };

  static bool is_plain(const Weight& weight) {
    return weight.form == Weight::Form::kMatrix && weight.is_stored_plainly() && !weight.sources.empty();
  }

  /// Cached rows are copied a panel at a time. Others come in one long read, to where their packed form will be.
  void load_plain(WeightId id, int slice, int first, int end, std::byte* staging, std::byte* out) const {
    const Weight& weight = program_.spec->weights[id];
    const MatrixShape& shape = weight.shape;
    const bool is_stacked = weight.sources.size() == 1;
    const TensorInfo& tensor = checkpoint_.tensors.all()[weight.sources[is_stacked ? 0 : slice].values];
    const ByteSource& source = *checkpoint_.shards[tensor.shard];
    const uint64_t start = tensor.offset + (is_stacked ? slice * weight.slice_stride * shape.row_bytes() : 0);
    const uint64_t panel_bytes = shape.panel_bytes();
    const uint64_t from = first * panel_bytes;
    const uint64_t to = std::min(end * panel_bytes, shape.rows * shape.row_bytes());

    const os::DiskFile* file = os::DiskFile::of(source);
    const bool is_cached = file != nullptr && file->uses_cache(start + from, to - from);
    if (!is_cached) source.read(start + from, {out + from, to - from});
    PanelChecksums::Window window;
    for (uint64_t at = from; at < to; at += panel_bytes) {
      const uint64_t bytes = std::min(panel_bytes, to - at);
      if (is_cached) {
        file->read_through_cache(start + at, {staging, bytes});
      } else {
        std::memcpy(staging, out + at, bytes);
      }
      if (checksums_.covers(id)) {
        checksums_.check(checksums_.index_of(id, slice, static_cast<int>(at / panel_bytes)), {staging, bytes}, window);
      }
      std::memset(staging + bytes, 0, panel_bytes - bytes);
      pack_panel(shape.type, shape.columns, staging, shape.row_bytes(), out + at);
    }
  }

  const Program& program_;
  const Checkpoint& checkpoint_;
  std::byte* arena_;
  PanelChecksums checksums_;
  std::vector<Cut> cuts_;  ///< By WeightId.
  uint64_t tasks_ = 0;
};

}  // namespace

void load_resident_weights(const Program& program, const Checkpoint& checkpoint, std::byte* arena, os::ThreadPool& pool,
                           const OnLoadProgress& on_progress) {
  const Loader loader(program, checkpoint, arena);
  const uint64_t total = program.layout.weights.bytes;
  std::atomic<uint64_t> done = 0;
  std::atomic<bool> has_failed = false;
  pool.for_each(loader.tasks(), 1, [&](int task, int thread) {
    if (has_failed) return;
    try {
      if (on_progress && thread == 0) on_progress(done, total);
      done += loader.load(task, thread);
    } catch (...) {
      has_failed = true;
      throw;
    }
  });
  check_unchanged(checkpoint.shards);
  if (on_progress) on_progress(total, total);
}

void cache_files_if_room(const Checkpoint& checkpoint, uint64_t spare_bytes) {
  uint64_t bytes = 0;
  std::vector<uint64_t> header_bytes;
  header_bytes.reserve(checkpoint.shards.size());
  for (const ByteSourcePtr& shard : checkpoint.shards) bytes += header_bytes.emplace_back(shard->size());
  if (bytes > spare_bytes) return;
  for (const TensorInfo& tensor : checkpoint.tensors.all()) {
    header_bytes[tensor.shard] = std::min(header_bytes[tensor.shard], tensor.offset);
  }
  for (size_t i = 0; i < header_bytes.size(); ++i) {
    if (const os::DiskFile* file = os::DiskFile::of(*checkpoint.shards[i])) file->allow_caching(header_bytes[i]);
  }
}

}  // namespace plimsoll
