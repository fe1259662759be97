#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "plan/calibration.h"
#include "program/program.h"

namespace plimsoll {

/// A prompt and an answer, each after some tokens of context. 0 tokens leaves a phase out.
struct Workload {
  int prefill_tokens = 512;
  int prefill_depth = 0;
  int decode_tokens = 128;
  int decode_depth = 0;
  bool scores_every_token = false;  ///< The prefill gives logits for all its tokens, not just the last.
  int sequences = 1;                ///< Decoded together, each for `decode_tokens`. Their speed is the total.

  /// What its longer phase needs.
  int context() const { return std::max(prefill_depth + prefill_tokens, decode_depth + decode_tokens); }
};

struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;
};

/// By Bucket, without any wait for the disk.
using BucketSeconds = std::array<double, kBuckets>;

struct Prediction {
  /// The interval is this share either side: the cost model's target, not a fitted figure.
  static constexpr double kMargin = 0.2;

  Workload workload;
  std::optional<Estimate> prefill_tps;  ///< Each is empty if the workload leaves its phase out.
  std::optional<Estimate> decode_tps;
  std::optional<Estimate> first_token_s;
  std::string bottleneck;  ///< Where most of the workload's time goes: "memory_bandwidth", "compute" or "attention".
  BucketSeconds prefill_seconds{};
  BucketSeconds decode_seconds{};
};

/// What `predict` needs to find in its Calibration.
std::vector<Probe> probes_for(const Program& program, uint64_t working_set);

/// Adds up the work of each step, at the measured rate of the kernel that does it.
Prediction predict(const Program& program, const Calibration& calibration, uint64_t working_set,
                   const Workload& workload);

}  // namespace plimsoll
