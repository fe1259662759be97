#include "api/measured.h"

#include "os/process_memory.h"

namespace plimsoll {

Measured measured_from(double load_ms, const GenerateProfile& profile) {
  const auto speed = [](uint64_t tokens, double ms) {
    return tokens == 0 ? std::nullopt : std::optional(1000 * static_cast<double>(tokens) / ms);
  };
  return {load_ms, speed(profile.prefill.tokens, profile.prefill_ms), speed(profile.decode.tokens, profile.decode_ms),
          os::peak_resident_bytes(), os::disk_read_bytes()};
}

std::optional<double> expert_hit_rate(const GenerateProfile& profile) {
  const PhaseProfile& phase = profile.decode.tokens > 0 ? profile.decode : profile.prefill;
  const uint64_t uses = phase.expert_hits + phase.expert_misses;
  if (uses == 0) return std::nullopt;
  return static_cast<double>(phase.expert_hits) / static_cast<double>(uses);
}

}  // namespace plimsoll
