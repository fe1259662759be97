#include "hub/ollama_templates.h"

#include <fmt/format.h>

namespace plimsoll {
namespace {

constexpr const char* kGemma3Template =
#include "embedded/gemma3.jinja.inc"
    ;
constexpr const char* kGemma4Template =
#include "embedded/gemma4.jinja.inc"
    ;
constexpr const char* kHarmonyTemplate =
#include "embedded/harmony.jinja.inc"
    ;

/// To continue the bare prompt instead would give nonsense.
constexpr const char* kRefusingTemplate =
    "{{ raise_exception('Ollama keeps no Jinja template for this model, and its Go templates are not run, so give '"
    "'the original with --chat-template FILE') }}";

std::string gemma4_template(const GgufMetadata& metadata, std::string_view renderer) {
  // The small models, E2B and E4B, are those with an embedding for each layer.
  const bool is_large =
      renderer == "gemma4-large" ||
      (renderer != "gemma4-small" && metadata.integer("gemma4.embedding_length_per_layer_input").value_or(0) == 0);
  return fmt::format("{{% set skips_thought = {} %}}{}", is_large, kGemma4Template);
}

}  // namespace

std::string stand_in_template(const GgufMetadata& metadata, std::string go_template, std::string_view renderer) {
  std::erase_if(go_template, [](char c) { return c == ' ' || c == '\n' || c == '\r' || c == '-'; });
  const auto writes = [&](std::string_view marker) { return go_template.find(marker) != std::string::npos; };
  const bool is_bare = renderer.empty() && (go_template.empty() || go_template == "{{.Prompt}}");
  const std::string architecture = metadata.string("general.architecture").value_or("");
  // gpt-oss has no base model.
  if ((architecture == "gptoss" || architecture == "gpt-oss") &&
      (is_bare || renderer == "harmony" || writes("<|start|>"))) {
    return kHarmonyTemplate;
  }
  if (architecture == "gemma4" && (renderer.starts_with("gemma4") || writes("<|turn>"))) {
    return gemma4_template(metadata, renderer);
  }
  if (architecture == "gemma3" && writes("<start_of_turn>")) return kGemma3Template;
  return is_bare ? "" : kRefusingTemplate;
}

}  // namespace plimsoll
