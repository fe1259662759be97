#pragma once

// The order of plans, whatever their engine.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace plimsoll {

struct Standing {
  bool fits = false;
  bool is_within_budget = false;
  uint64_t peak_bytes = 0;
  int context = 0;
  double bits = 0;            ///< For each weight.
  bool is_offloaded = false;  ///< The host computes a part beside a GPU. Of no account once the user has set a speed.
  bool is_at_hand = false;    ///< It needs no download and no conversion.
  std::optional<double> decode_tps;
  uint64_t parameters = 0;
  bool has_coarse_cache = false;
  bool is_slow = false;        ///< It decodes below kComfortableTps, and the user has set no speed.
  bool lacks_context = false;  ///< The budget cut it below kWorkingContext, or it is past the model's training.
  bool is_streamed = false;    ///< It reads weights from the disk as it runs.
};

/// About the pace of reading.
constexpr double kComfortableTps = 5;
/// A shorter context holds no document and few turns of a chat.
constexpr int kWorkingContext = 4096;

/// Among the precisions of one model.
bool outranks(const Standing& a, const Standing& b);
/// The first of the highest-ranked; if none fits, the nearest miss. `standings` is not empty.
size_t best_of(std::span<const Standing> standings);
/// A phrase on why `chosen` was preferred.
std::string why_rejected(const Standing& other, const Standing& chosen);
/// The order of `outranks`, in words.
const char* precision_ranking(bool has_min_tps);

/// Among different models, of whose quality we know only the size.
bool outranks_model(const Standing& a, const Standing& b, double comfortable_tps);

}  // namespace plimsoll
