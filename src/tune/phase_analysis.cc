#include "tune/phase_analysis.h"

#include <algorithm>

namespace plimsoll {
namespace {

void add_least_times(PartAnalysis& part, const Work& work, const MachineLimits& limits) {
  const double read_ms = 1000 * static_cast<double>(work.bytes) / limits.read_rate;
  const double kernel_ms = 1000 * static_cast<double>(work.operations) / limits.kernel_rate(work);
  part.read_ms += read_ms;
  part.kernel_ms += kernel_ms;
  (read_ms >= kernel_ms ? part.read_bound_ms : part.kernel_bound_ms) += std::max(read_ms, kernel_ms);
  if (const auto peak = limits.peak_rate(work)) part.peak_ms += 1000 * static_cast<double>(work.operations) / *peak;
}

}  // namespace

PartAnalysis& PartAnalysis::operator+=(const PartAnalysis& other) {
  measured.ms += other.measured.ms;
  measured.bytes += other.measured.bytes;
  measured.operations += other.measured.operations;
  predicted_ms += other.predicted_ms;
  read_ms += other.read_ms;
  kernel_ms += other.kernel_ms;
  peak_ms += other.peak_ms;
  read_bound_ms += other.read_bound_ms;
  kernel_bound_ms += other.kernel_bound_ms;
  return *this;
}

PartAnalysis PhaseAnalysis::gemms() const {
  PartAnalysis sum;
  for (const Bucket bucket : {Bucket::kGemmAttention, Bucket::kGemmFfn, Bucket::kGemmHead}) sum += part(bucket);
  return sum;
}

PartAnalysis PhaseAnalysis::total() const {
  PartAnalysis sum;
  for (int bucket = 0; bucket < kBuckets; ++bucket) sum += parts[bucket];  // The disk's bytes are among theirs.
  sum.predicted_ms += parts[kDiskWaitPart].predicted_ms;
  sum.measured.ms = wall_ms;
  return sum;
}

double PhaseAnalysis::unattributed_ms() const {
  double left = wall_ms;
  for (const PartAnalysis& each : parts) left -= each.measured.ms;
  return left;
}

PhaseAnalysis analyse_phase(Phase phase, const PhaseProfile& profile, const PhaseRecording& record,
                            const Prediction& prediction, const MachineLimits& limits) {
  const bool is_prefill = phase == Phase::kPrefill;
  PhaseAnalysis analysis{.phase = phase,
                         .tokens = profile.tokens,
                         .depth = is_prefill ? prediction.workload.prefill_depth : prediction.workload.decode_depth,
                         .wall_ms = record.wall_ms,
                         .layers = record.layers,
                         .outside_layers = record.outside_layers};
  for (int index = 0; index < kProfileParts; ++index)
    analysis.parts[index].measured = profile.*kPartNames[index].measured;

  const BucketSeconds& predicted = is_prefill ? prediction.prefill_seconds : prediction.decode_seconds;
  double computing_seconds = 0;
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    PartAnalysis& part = analysis.parts[bucket];
    part.predicted_ms = 1000 * predicted[bucket];
    computing_seconds += predicted[bucket];
    for (const Work& work : record.work[bucket]) {
      if (has_limit(work)) add_least_times(part, work, limits);
    }
  }
  if (limits.disk_rate && profile.io_wait.bytes > 0) {
    analysis.parts[kDiskWaitPart].of_disk =
        1000 * static_cast<double>(profile.io_wait.bytes) / *limits.disk_rate / record.wall_ms;
  }
  if (const std::optional<Estimate>& speed = is_prefill ? prediction.prefill_tps : prediction.decode_tps) {
    const double waiting_seconds = static_cast<double>(profile.tokens) / speed->value - computing_seconds;
    constexpr double kRoundingSeconds = 1e-9;
    if (waiting_seconds > kRoundingSeconds) analysis.parts[kDiskWaitPart].predicted_ms = 1000 * waiting_seconds;
  }
  return analysis;
}

}  // namespace plimsoll
