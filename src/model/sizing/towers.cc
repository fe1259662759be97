#include "model/sizing/towers.h"

#include <algorithm>

#include "model/family.h"

namespace plimsoll {

std::optional<uint64_t> tower_parameters(const ModelConfig& outermost, int text_width) {
  const std::optional<ModelConfig> vision = outermost.section("vision_config");
  if (!vision) {
    const bool has_more =
        outermost.section("text_config") || outermost.section("thinker_config") || outermost.section("audio_config");
    return has_more ? std::nullopt : std::optional<uint64_t>(0);
  }
  const std::string type = outermost.text({"model_type"}).value_or("");
  const std::span<const Family> families = all_families();
  const auto family = std::ranges::find(families, type, &Family::multimodal_type);
  if (type.empty() || family == families.end()) return {};
  try {
    return family->tower_parameters({*vision, outermost, Checked(text_width)}).value;
  } catch (const Error& error) {
    if (error.code() != "bad_setting") throw;
    return {};  // A size that is left to its default costs the towers' count, not the text model's.
  }
}

}  // namespace plimsoll
