#pragma once

// PrecisionCapabilities say which number formats a device computes in.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace plimsoll {

/// Lowest first, so that precisions compare with < and >.
enum class Precision { INT4, INT8, FP8, BF16, FP16, FP32 };

/// "INT4", as in JSON.
std::string_view precision_name(Precision precision);

/// An NVIDIA GPU's generation, such as 8.6.
struct ComputeCapability {
  int major = 0;
  int minor = 0;

  bool operator==(const ComputeCapability&) const = default;
};

/// The precisions that a device can compute in. The default is `modern_gpu(8192)`.
struct PrecisionCapabilities {
  /// By preference.
  std::vector<Precision> supported = {Precision::FP16, Precision::BF16, Precision::INT8, Precision::INT4,
                                      Precision::FP32};
  Precision native = Precision::FP16;
  bool int4_tensor_cores = true;
  bool int8_tensor_cores = true;
  uint64_t vram_mb = 8192;  ///< In MiB. For a CPU, the memory available.
  std::optional<ComputeCapability> compute_capability = ComputeCapability{8, 6};

  static PrecisionCapabilities modern_gpu(uint64_t mb = 8192);
  static PrecisionCapabilities legacy_gpu(uint64_t mb);
  static PrecisionCapabilities cpu(uint64_t mb);
  /// This machine's largest GPU, cards first. With none, `cpu`, plus FP16 and BF16 where the CPU has them.
  static PrecisionCapabilities detect();

  bool supports(Precision precision) const;
  /// The highest supported precision that is not above `max`, else `native`.
  Precision best_supported(Precision max) const;
  /// The weights' bytes, rounded up, and UINT64_MAX on overflow. A quick estimate: a plan counts everything.
  static uint64_t estimate_vram(uint64_t params, Precision precision);
  /// Whether the precision is supported and the weights alone fit in `vram_mb`.
  bool fits_model(uint64_t params, Precision precision) const;

  bool operator==(const PrecisionCapabilities&) const = default;
};

}  // namespace plimsoll
