#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"

namespace plimsoll {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr Name kFactor{"factor", "rope.scaling.factor"};
constexpr Name kOriginalContext{"original_max_position_embeddings", "rope.scaling.original_context_length"};

/// transformers 4 has `rope_scaling`; 5 has `rope_parameters`, either flat or with an object for each layer kind.
Settings parameters_for(const Settings& settings, std::string_view layer_kind) {
  std::optional<Settings> parameters = settings.section("rope_scaling");
  if (!parameters) parameters = settings.section("rope_parameters");
  if (!parameters) return settings;
  return parameters->section(layer_kind).value_or(*parameters);
}

/// `kept` of a frequency stays as trained; the rest is slowed by `factor`.
float blend(float frequency, double kept, double factor) {
  kept = std::clamp(kept, 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

void scale_as_llama3(const Settings& parameters, Rope& rope) {
  const double low = parameters.positive({"low_freq_factor"});
  const double high = parameters.positive({"high_freq_factor"});
  if (high < low) parameters.reject({"high_freq_factor"}, "is below low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = frequency * parameters.positive(kOriginalContext) / kTurn;
    frequency = blend(frequency, (turns - low) / std::max(high - low, 1e-9), parameters.positive(kFactor));
  }
}

}  // namespace

Rope read_rope(const Settings& settings, int head_width, std::string_view layer_kind, double default_base) {
  const Settings parameters = parameters_for(settings, layer_kind);
  constexpr Name kBase{"rope_theta", "rope.freq_base"};
  constexpr Name kShare{"partial_rotary_factor"};
  const double base = parameters.positive(kBase, settings.positive(kBase, default_base));
  const double share = std::min(2.0, parameters.positive(kShare, settings.positive(kShare, 1)));
  const int width = settings.count({"", "rope.dimension_count"}).value_or(static_cast<int>(head_width * share));
  if (width % 2 != 0 || width > head_width) {
    settings.reject({"head_dim", "rope.dimension_count"}, fmt::format("rotates {} of {} values", width, head_width));
  }

  Rope rope;
  for (int i = 0; i < width; i += 2) {
    // In float, as transformers does: the rounding shows at large positions.
    rope.frequencies.push_back(1 /
                               std::pow(static_cast<float>(base), static_cast<float>(i) / static_cast<float>(width)));
  }

  const std::string kind =
      parameters.text({"rope_type", "rope.scaling.type"}).value_or(parameters.text({"type"}).value_or("default"));
  if (kind == "linear") {
    for (float& frequency : rope.frequencies) frequency = blend(frequency, 0, parameters.positive(kFactor, 1));
  } else if (kind == "llama3") {
    scale_as_llama3(parameters, rope);
  } else if (kind != "default" && kind != "none") {
    settings.refuse("unsupported_rope", fmt::format("the RoPE scaling \"{}\"", printable(kind)));
  }
  return rope;
}

}  // namespace plimsoll
