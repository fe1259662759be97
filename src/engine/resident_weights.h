#pragma once

#include <functional>

#include "base/thread_pool.h"
#include "engine/weight_source.h"
#include "formats/checkpoint.h"
#include "program/program.h"

namespace plimsoll {

using OnLoadProgress = std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

/// All the weights, loaded once into the layout's region for them.
class ResidentWeights final : public WeightSource {
 public:
  /// Reads a panel at a time and packs it in place, so the stored form is never held beside the packed one.
  ResidentWeights(const Program& program, const Checkpoint& checkpoint, std::byte* arena, ThreadPool& pool,
                  const OnLoadProgress& on_progress);

  void prefetch(WeightId /*weight*/) override {}
  const std::byte* acquire(WeightId weight) override { return base_ + offsets_[weight]; }
  void release() override {}

 private:
  std::byte* base_;
  const std::vector<uint64_t>& offsets_;
};

}  // namespace plimsoll
