#pragma once

#include <memory>
#include <vector>

#include "program/memory_layout.h"
#include "program/run_config.h"
#include "program/steps.h"

namespace plimsoll {

/// One forward pass and its memory. The planner, the engine and the profile all read this, so they cannot disagree.
struct Program {
  std::shared_ptr<const ModelSpec> spec;
  RunConfig config;
  std::vector<Step> steps;
  Buffer logits;
  /// Only for an embedded draft layer. The target leaves each token's last hidden state here, and the drafter takes its
  /// input from here, which it replaces with its own state for the rows that need logits.
  Buffer hidden;
  MemoryLayout layout;
  std::shared_ptr<const Program> drafter;  ///< Of a draft model or layer: see drafter_program.h.

  /// A thread's scratch starts with two tiles of [chunk][kPanelRows] floats; the kernel's own scratch follows.
  uint64_t tile_bytes() const { return sizeof(float) * kPanelRows * config.chunk; }
};

Program lower(std::shared_ptr<const ModelSpec> spec, const RunConfig& config,
              const std::shared_ptr<const ModelSpec>& drafter = nullptr);

}  // namespace plimsoll
