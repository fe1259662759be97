#include "program/drafter_program.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

/// A weight that is the target's has no slices of its own, so it is neither laid out nor loaded.
constexpr int kSlicesOfBorrowed = 0;

/// Each is the drafter's id and then the target's.
std::array<std::pair<WeightId, WeightId>, 2> shared_weights(const ModelSpec& drafter, const ModelSpec& target) {
  return {{{drafter.embedding, target.embedding}, {drafter.head.weight, target.head.weight}}};
}

std::shared_ptr<const ModelSpec> borrowing_from(const Program& target, ModelSpec spec) {
  for (const auto& [own, lent] : shared_weights(spec, *target.spec)) {
    spec.weights[own] = target.spec->weights[lent];
    spec.weights[own].slices = kSlicesOfBorrowed;
  }
  return std::make_shared<const ModelSpec>(std::move(spec));
}

}  // namespace

Program lower_drafter(const std::shared_ptr<const ModelSpec>& spec, const Program& target) {
  const RunConfig& followed = target.config;
  const bool has_last_position = spec->position_embedding != kNoWeight;
  RunConfig config{.context = has_last_position ? std::min(followed.context, spec->trained_context) : followed.context,
                   .threads = followed.threads,
                   .kv = followed.kv,
                   .chunk = followed.chunk,
                   .snapshots = followed.snapshots / followed.parallel};
  config.draft_tokens = followed.draft_tokens;
  config.devices = followed.devices;
  return lower(spec->hidden_input ? borrowing_from(target, *spec) : spec, config);
}

Program placed_drafter(const Program& target) {
  Program program = *target.drafter;
  MemoryLayout& layout = program.layouts[kHost];
  const uint64_t start = target.host_layout().total_bytes;
  for (Region* region : {&layout.page_pool, &layout.slots, &layout.snapshots, &layout.scratch, &layout.workspace})
    region->offset += start;
  for (WeightPlace& place : layout.placement.places) place.offset += start + layout.weights.offset;
  layout.weights.offset = 0;
  for (const auto& [own, lent] : shared_weights(*program.spec, *target.spec)) {
    if (program.spec->weights[own].slices == kSlicesOfBorrowed)
      layout.placement.places[own].offset =
          target.host_layout().weights.offset + target.host_layout().placement.places[lent].offset;
  }
  return program;
}

uint64_t mapped_bytes(const Program& program, int device) {
  return checked_add(program.layouts[device].total_bytes,
                     program.drafter ? program.drafter->layouts[device].total_bytes : 0);
}

}  // namespace plimsoll
