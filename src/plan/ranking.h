#pragma once

// Ranks the plans of several precisions or models, whatever their engine.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "plan/search.h"

namespace plimsoll {

struct RankKey {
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
/// With `has_min_tps`, the user's speed takes the place of ours.
RankKey rank_key_of(const Plan& plan, bool has_min_tps);

/// Among the precisions of one model.
bool outranks(const RankKey& a, const RankKey& b);
/// The first of the highest-ranked; if none fits, the nearest miss. `keys` is not empty.
size_t best_of(std::span<const RankKey> keys);
/// A phrase on why `chosen` was preferred.
std::string why_rejected(const RankKey& other, const RankKey& chosen);
/// The order of `outranks`, in words.
const char* precision_ranking(bool has_min_tps);

/// Among different models, of whose quality we know only the size.
bool outranks_model(const RankKey& a, const RankKey& b, double comfortable_tps);

}  // namespace plimsoll
