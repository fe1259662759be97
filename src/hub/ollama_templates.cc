// Holds chat templates for the families whose blobs have none, since Ollama formats their chats in Go.

#include "hub/ollama_gguf.h"

#include <fmt/format.h>

#include "base/strings.h"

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

/// It is used if the Go template writes `marker`, or if the manifest names `renderer`.
struct FallbackTemplate {
  std::string_view architecture;
  std::string_view marker;
  const char* source;
  std::string_view renderer;
  bool has_sizes = false;  ///< The renderer's name may go on with "-small" or "-large".
  bool has_base_model = true;
};

constexpr FallbackTemplate kFallbackTemplates[] = {
    {"gptoss", "<|start|>", kHarmonyTemplate, "harmony", false, false},
    {"gpt-oss", "<|start|>", kHarmonyTemplate, "harmony", false, false},
    {"gemma4", "<|turn>", kGemma4Template, "gemma4", true},
    {"gemma3", "<start_of_turn>", kGemma3Template},
};

/// To continue the bare prompt instead would give nonsense.
constexpr const char* kRefusingTemplate =
    "{{ raise_exception('Ollama keeps no Jinja template for this model, and its Go templates are not run, so give '"
    "'the original with --chat-template FILE') }}";

/// Unless the renderer says, the small models are those with an embedding for each layer.
bool is_large_model(const GgufMetadata& metadata, const FallbackTemplate& format, std::string_view renderer) {
  if (consume_prefix(renderer, format.renderer) && (renderer == "-large" || renderer == "-small"))
    return renderer == "-large";
  return metadata.integer(fmt::format("{}.embedding_length_per_layer_input", format.architecture)).value_or(0) == 0;
}

}  // namespace

std::string fallback_template(const GgufMetadata& metadata, std::string go_template, std::string_view renderer) {
  std::erase_if(go_template, [](char c) { return c == ' ' || c == '\n' || c == '\r' || c == '-'; });
  const bool is_bare = renderer.empty() && (go_template.empty() || go_template == "{{.Prompt}}");
  const std::string architecture = metadata.string("general.architecture").value_or("");
  for (const FallbackTemplate& format : kFallbackTemplates) {
    const bool is_named = format.has_sizes ? renderer.starts_with(format.renderer) : renderer == format.renderer;
    const bool is_used =
        is_bare ? !format.has_base_model : contains(go_template, format.marker) || (is_named && !renderer.empty());
    if (format.architecture != architecture || !is_used) continue;
    if (!format.has_sizes) return format.source;
    return fmt::format("{{% set skips_thought = {} %}}{}", is_large_model(metadata, format, renderer), format.source);
  }
  return is_bare ? "" : kRefusingTemplate;
}

}  // namespace plimsoll
