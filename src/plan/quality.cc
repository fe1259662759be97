#include "plan/quality.h"

#include <fmt/format.h>

namespace plimsoll {
namespace {

// From bench/quantizing.py, on GPT-2 and SmolLM2-135M-Instruct.
constexpr std::pair<std::string_view, Divergence> kWeightsDivergences[] = {{"q8_0", {0.004, 0.033}},
                                                                           {"q6_k", {0.007, 0.038}},
                                                                           {"q5_k", {0.052, 0.084}},
                                                                           {"q4_k", {0.1, 0.17}},
                                                                           {"q4_0", {0.17, 0.25}}};
constexpr Divergence kQ8CacheDivergence{0.0001, 0.0002};
constexpr Divergence kQ4CacheDivergence{0.036, 0.05};

}  // namespace

std::string Divergence::text() const { return fmt::format("{:g} to {:g}", low, high); }

std::optional<Divergence> weights_divergence(std::string_view precision) {
  for (const auto& [name, divergence] : kWeightsDivergences) {
    if (name == precision) return divergence;
  }
  return std::nullopt;
}

std::optional<Divergence> cache_divergence(KvType type) {
  if (type == KvType::kQ8_0) return kQ8CacheDivergence;
  return type == KvType::kQ4_0 ? std::optional(kQ4CacheDivergence) : std::nullopt;
}

std::string quality_cost(const Divergence& divergence) {
  return fmt::format("on two small models that cost a KL divergence of {} nats a token", divergence.text());
}

std::optional<Finding> kv_note(std::optional<KvType> chosen) {
  if (!chosen) {
    return Finding{Finding::Level::kInfo, "kv",
                   fmt::format("keys and values are cached as f16; --kv f32 is exact at twice the size, q8_0 about "
                               "halves it for a KL divergence of {}, and q4_0 nearly quarters it for {}",
                               kQ8CacheDivergence.text(), kQ4CacheDivergence.text())};
  }
  if (chosen != KvType::kQ8_0 && chosen != KvType::kQ4_0) return std::nullopt;
  const bool is_coarse = chosen == KvType::kQ4_0;
  return Finding{is_coarse ? Finding::Level::kWarning : Finding::Level::kInfo, "kv_quality",
                 fmt::format("keys and values are cached as {}; {}", name_of(*chosen),
                             quality_cost(is_coarse ? kQ4CacheDivergence : kQ8CacheDivergence))};
}

}  // namespace plimsoll
