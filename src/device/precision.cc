#include "plimsoll/precision.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/json_fields.h"
#include "base/strings.h"

namespace plimsoll {
namespace {

constexpr std::string_view kNames[] = {"INT4", "INT8", "FP8", "BF16", "FP16", "FP32"};
constexpr uint64_t kBits[] = {4, 8, 8, 16, 16, 32};

}  // namespace

std::string_view precision_name(Precision precision) { return kNames[static_cast<size_t>(precision)]; }

PrecisionCapabilities PrecisionCapabilities::modern_gpu(uint64_t mb) { return {.vram_mb = mb}; }

PrecisionCapabilities PrecisionCapabilities::legacy_gpu(uint64_t mb) {
  return {{Precision::FP16, Precision::FP32}, Precision::FP32, false, false, mb, ComputeCapability{6, 1}};
}

PrecisionCapabilities PrecisionCapabilities::cpu(uint64_t mb) {
  return {{Precision::INT8, Precision::FP32}, Precision::FP32, false, false, mb, std::nullopt};
}

bool PrecisionCapabilities::supports(Precision precision) const { return contains(supported, precision); }

Precision PrecisionCapabilities::best_supported(Precision max) const {
  std::optional<Precision> best;
  for (const Precision precision : supported) {
    if (precision <= max && (!best || precision > *best)) best = precision;
  }
  return best.value_or(native);
}

uint64_t PrecisionCapabilities::estimate_vram(uint64_t params, Precision precision) {
  const __uint128_t bytes = (__uint128_t{params} * kBits[static_cast<size_t>(precision)] + 7) / 8;
  return static_cast<uint64_t>(std::min<__uint128_t>(bytes, std::numeric_limits<uint64_t>::max()));
}

bool PrecisionCapabilities::fits_model(uint64_t params, Precision precision) const {
  return supports(precision) && ceil_div(estimate_vram(params, precision), kMiB) <= vram_mb;
}

PLIMSOLL_JSON_ENUM(Precision, kNames)
PLIMSOLL_JSON_STRUCT(ComputeCapability, major, minor)
PLIMSOLL_JSON_STRUCT(PrecisionCapabilities, supported, native, int4_tensor_cores, int8_tensor_cores, vram_mb,
                     compute_capability)

}  // namespace plimsoll
