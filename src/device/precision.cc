#include "plimsoll/precision.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"
#include "base/json.h"
#include "plimsoll/json.h"

namespace plimsoll {
namespace {

constexpr std::string_view kNames[] = {"INT4", "INT8", "FP8", "BF16", "FP16", "FP32"};
constexpr uint64_t kBits[] = {4, 8, 8, 16, 16, 32};

void generation_fields(auto& capability, const auto& visit) {
  visit("major", capability.major);
  visit("minor", capability.minor);
}

void capability_fields(auto& capabilities, const auto& visit) {
  visit("supported", capabilities.supported);
  visit("native", capabilities.native);
  visit("int4_tensor_cores", capabilities.int4_tensor_cores);
  visit("int8_tensor_cores", capabilities.int8_tensor_cores);
  visit("vram_mb", capabilities.vram_mb);
  visit("compute_capability", capabilities.compute_capability);
}

}  // namespace

std::string_view precision_name(Precision precision) { return kNames[static_cast<size_t>(precision)]; }

PrecisionCapabilities PrecisionCapabilities::modern_gpu(uint64_t mb) { return {.vram_mb = mb}; }

PrecisionCapabilities PrecisionCapabilities::legacy_gpu(uint64_t mb) {
  return {{Precision::FP16, Precision::FP32}, Precision::FP32, false, false, mb, ComputeCapability{6, 1}};
}

PrecisionCapabilities PrecisionCapabilities::cpu(uint64_t mb) {
  return {{Precision::INT8, Precision::FP32}, Precision::FP32, false, false, mb, std::nullopt};
}

bool PrecisionCapabilities::supports(Precision precision) const {
  return std::find(supported.begin(), supported.end(), precision) != supported.end();
}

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

void to_json(Json& json, Precision precision) { json = precision_name(precision); }
void from_json(const Json& json, Precision& precision) {
  precision = static_cast<Precision>(detail::find_json_name(json, kNames, std::size(kNames)));
}

void to_json(Json& json, const ComputeCapability& capability) {
  generation_fields(capability, detail::FieldWriter(json));
}
void from_json(const Json& json, ComputeCapability& capability) {
  generation_fields(capability, detail::FieldReader{json});
}

void to_json(Json& json, const PrecisionCapabilities& capabilities) {
  capability_fields(capabilities, detail::FieldWriter(json));
}
void from_json(const Json& json, PrecisionCapabilities& capabilities) {
  capability_fields(capabilities, detail::FieldReader{json});
}

}  // namespace plimsoll
