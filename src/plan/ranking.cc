#include "plan/ranking.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace plimsoll {
namespace {

/// Quality falls steeply below the first, and gains next to nothing above the second.
constexpr double kLeastGoodBits = 4.25;
constexpr double kEnoughBits = 8;
/// Between Q4_K_M and the five-bit types. A model that is slow anyway gains too little from more to wait for them.
constexpr double kMostBitsIfSlow = 5.25;

struct Criterion {
  double (*merit)(const RankKey&);
  const char* rejection;
};

constexpr std::array<Criterion, 10> kCriteria = {{
    {[](const RankKey& plan) { return plan.is_streamed ? 0.0 : 1.0; }, "not all in memory"},
    {[](const RankKey& plan) -> double { return std::min(plan.context, kWorkingContext); }, "too short a context"},
    {[](const RankKey& plan) { return plan.has_coarse_cache ? 0.0 : 1.0; }, "only with a 4-bit cache"},
    {[](const RankKey& plan) { return std::min(plan.bits, kLeastGoodBits); }, "lower precision"},
    {[](const RankKey& plan) { return plan.is_offloaded ? 0.0 : 1.0; }, "not all on the GPU"},
    {[](const RankKey& plan) { return plan.is_slow ? -std::max(plan.bits, kMostBitsIfSlow) : 0.0; }, "too slow"},
    {[](const RankKey& plan) { return std::min(plan.bits, kEnoughBits); }, "lower precision"},
    {[](const RankKey& plan) -> double { return plan.context; }, "a shorter context"},
    {[](const RankKey& plan) { return plan.is_at_hand ? 1.0 : 0.0; }, "no better than the weights as they are"},
    {[](const RankKey& plan) { return -plan.bits; }, "larger, for next to no gain"},
}};

/// Null for a tie.
const Criterion* first_difference(const RankKey& a, const RankKey& b) {
  for (const Criterion& criterion : kCriteria) {
    if (criterion.merit(a) != criterion.merit(b)) return &criterion;
  }
  return nullptr;
}

/// A plan that is only too slow is nearer than one that is too large; then the fastest, or the smallest.
std::pair<bool, double> nearness(const RankKey& miss) {
  return {miss.is_within_budget,
          miss.is_within_budget ? miss.decode_tps.value_or(0) : -static_cast<double>(miss.peak_bytes)};
}

}  // namespace

RankKey rank_key_of(const Plan& plan, bool has_min_tps) {
  return {.fits = plan.fits,
          .is_within_budget = plan.is_within_budget(),
          .peak_bytes = plan.memory().peak_bytes,
          .context = plan.context,
          .bits = plan.model.bits,
          .is_offloaded = !has_min_tps && plan.offload == Offload::kToHost,
          .decode_tps = plan.decode_tps(),
          .parameters = plan.model.parameters,
          .has_coarse_cache = plan.kv == KvType::kQ4_0,
          .is_slow = !has_min_tps && plan.decode_tps().value_or(kComfortableTps) < kComfortableTps,
          .is_streamed = plan.is_streamed()};
}

const char* precision_ranking(bool has_min_tps) {
  return has_min_tps ? "precisions that fit at --min-tps are ranked by: all weights in memory; a context of 4096; an "
                       "8-bit cache; 4.25 bits a weight; more bits, up to 8; a longer context; needing no download or "
                       "conversion; size"
                     : "precisions that fit are ranked by: all weights in memory; a context of 4096; an 8-bit cache; "
                       "4.25 bits a weight; all layers on the GPU; 5 tokens/s, or failing that at most 5.25 bits; more "
                       "bits, up to 8; a longer context; needing no download or conversion; size. --min-tps replaces "
                       "the fifth and sixth";
}

bool outranks(const RankKey& a, const RankKey& b) {
  if (a.fits != b.fits) return a.fits;
  if (!a.fits) return nearness(a) > nearness(b);
  const Criterion* criterion = first_difference(a, b);
  return criterion != nullptr && criterion->merit(a) > criterion->merit(b);
}

size_t best_of(std::span<const RankKey> keys) { return std::ranges::min_element(keys, outranks) - keys.begin(); }

std::string why_rejected(const RankKey& other, const RankKey& chosen) {
  if (!other.fits) return other.is_within_budget ? "below --min-tps" : "over the budget";
  const Criterion* criterion = first_difference(other, chosen);
  return criterion == nullptr ? "no better" : criterion->rejection;
}

bool outranks_model(const RankKey& a, const RankKey& b, double comfortable_tps) {
  if (!a.fits || !b.fits) return outranks(a, b);
  const auto merit = [&](const RankKey& plan) {
    return std::tuple(!plan.is_streamed, !plan.lacks_context,
                      std::min(plan.decode_tps.value_or(comfortable_tps), comfortable_tps), plan.parameters);
  };
  return merit(a) == merit(b) ? outranks(a, b) : merit(a) > merit(b);
}

}  // namespace plimsoll
