// A model in Ollama's store: its GGUF blob, with what its other layers say written into the header's own keys.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "hub/disk.h"
#include "hub/names.h"
#include "hub/ollama_store.h"
#include "hub/remote_model.h"

namespace plimsoll {
namespace {

constexpr const char* kTemplateKey = "tokenizer.chat_template";

/// Gemma 3 has no turn for the system, whose text opens the user's first.
constexpr std::string_view kGemma3Template = R"({{ bos_token }}
{%- set opening = messages[0].content ~ '\n\n' if messages[0].role == 'system' else '' -%}
{%- for turn in (messages[1:] if messages[0].role == 'system' else messages) -%}
  {{- '<start_of_turn>' ~ ('model' if turn.role == 'assistant' else 'user') ~ '\n' -}}
  {{- (opening if loop.first else '') ~ (turn.content | trim) ~ '<end_of_turn>\n' -}}
{%- endfor -%}
{{- '<start_of_turn>model\n' if add_generation_prompt else '' -}})";

/// Ollama formats chats by a Go template or a built-in renderer. Where a blob has no template of its own, a chat
/// must fail: to continue the bare prompt instead would give nonsense.
constexpr std::string_view kRefusingTemplate =
    "{{ raise_exception('Ollama keeps no Jinja template for this model, and its Go templates are not run, so give '"
    "'the original with --chat-template FILE') }}";

class OllamaModel final : public RemoteModel {
 public:
  explicit OllamaModel(const OllamaReference& reference)
      : name_(ollama_model_name(reference)), layers_(find_ollama_entry(reference).layers()) {}

  Checkpoint open(const std::string& path) override {
    const OllamaLayer& weights = weights_layer();
    Checkpoint checkpoint =
        open_gguf(path, weights.blob.filename(), [&](const std::string&) { return open_blob(weights); });
    apply_parameters(checkpoint.metadata);
    apply_template(checkpoint.metadata);
    return checkpoint;
  }

  void prepare_pull(Freshness /*freshness*/) override {
    fail(ErrorKind::kUsage, "not_downloadable", "{} is in Ollama's store already; use `ollama pull` to update it",
         name_);
  }

  std::vector<Download> missing_files() override { return {}; }
  void download() override {}
  ModelAddress address() override { return {.path = weights_layer().blob, .is_on_disk = true}; }

 private:
  size_t count(std::string_view kind) const { return std::ranges::count(layers_, kind, &OllamaLayer::kind); }

  const OllamaLayer& weights_layer() const {
    const auto refuse = [&](std::string_view what) {
      fail(ErrorKind::kBadModel, "unsupported_ollama_layout", "{} {}; use a GGUF file of this model from the hub",
           name_, what);
    };
    if (count("adapter") > 0) refuse("has a LoRA adapter, which Plimsoll does not apply");
    if (count("tensor") > 0) refuse("is kept as one safetensors blob for each tensor, which Plimsoll does not read");
    if (count("model") == 0) refuse("has no weights on this machine, as a cloud model has none");
    if (count("model") > 1) refuse("has several layers of weights, which Plimsoll does not join");
    return *std::ranges::find(layers_, "model", &OllamaLayer::kind);
  }

  ByteSourcePtr open_blob(const OllamaLayer& layer) const {
    if (regular_file_size(layer.blob) == layer.bytes) return open_file(layer.blob);
    fail(ErrorKind::kBadModel, "missing_blob",
         "the {} layer of {} is missing or not of its {} bytes ({}); fetch the model again with `ollama pull`",
         layer.kind, name_, layer.bytes, layer.blob.string());
  }

  /// Of the last layer of a kind, as in Ollama. Empty if there is none.
  std::string text_of(std::string_view kind) const {
    const auto found =
        std::find_if(layers_.rbegin(), layers_.rend(), [&](const auto& each) { return each.kind == kind; });
    return found == layers_.rend() ? "" : open_blob(*found)->read_all(kMiB);
  }

  Json json_of(std::string_view kind) const {
    const std::string text = text_of(kind);
    return text.empty() ? Json() : parse_json(text, fmt::format("the {} layer of {}", kind, name_));
  }

  void apply_parameters(GgufMetadata& metadata) const {
    constexpr std::pair<const char*, const char*> kKeys[] = {{"temperature", "temp"},
                                                             {"top_k", "top_k"},
                                                             {"top_p", "top_p"},
                                                             {"min_p", "min_p"},
                                                             {"repeat_penalty", "penalty_repeat"},
                                                             {"repeat_last_n", "penalty_last_n"}};
    const Json parameters = json_of("params");
    for (const auto& [theirs, ours] : kKeys) {
      const auto value = parameters.find(theirs);
      if (value == parameters.end() || !value->is_number()) continue;
      metadata.set(fmt::format("general.sampling.{}", ours), value->get<double>());
    }
  }

  void apply_template(GgufMetadata& metadata) const {
    std::string source = metadata.string(kTemplateKey).value_or("");
    if (source.empty()) source = stand_in_template(metadata);
    if (!source.empty()) metadata.set(kTemplateKey, opening_messages() + source);
  }

  /// Empty for a model that only continues texts.
  std::string stand_in_template(const GgufMetadata& metadata) const {
    std::string go = text_of("template") + text_of("prompt");
    if (metadata.string("general.architecture") == "gemma3" && go.find("<start_of_turn>") != std::string::npos) {
      return std::string(kGemma3Template);
    }
    std::erase_if(go, [](char c) { return c == ' ' || c == '\n' || c == '\r' || c == '-'; });
    const Json config = json_of("config");
    const auto renderer = config.find("renderer");
    const bool has_renderer = renderer != config.end() && *renderer != Json("");
    return !has_renderer && (go.empty() || go == "{{.Prompt}}") ? "" : std::string(kRefusingTemplate);
  }

  /// A Jinja statement that adds the Modelfile's SYSTEM, unless the chat has its own, and then its MESSAGEs. They are
  /// written as JSON, which Jinja reads as literals, so they stay text.
  std::string opening_messages() const {
    Json system = Json::array();
    if (const std::string text = text_of("system"); !text.empty()) {
      system.push_back(Json::object({{"role", "system"}, {"content", text}}));
    }
    Json examples = Json::array();
    for (const Json& message : json_of("messages")) {
      const auto is_text = [&](const char* key) { return message.contains(key) && message[key].is_string(); };
      if (!is_text("role") || !is_text("content")) {
        fail(ErrorKind::kBadModel, "bad_manifest", "a MESSAGE of {} has no role or no text; create the model again",
             name_);
      }
      examples.push_back(Json::object({{"role", message["role"]}, {"content", message["content"]}}));
    }
    if (system.empty() && examples.empty()) return "";
    return fmt::format(
        "{{% set messages = messages[:1] + {1} + messages[1:] if messages and messages[0].role == 'system' "
        "else {0} + {1} + messages %}}\n",
        dump_json(system, -1), dump_json(examples, -1));
  }

  std::string name_;
  std::vector<OllamaLayer> layers_;
};

}  // namespace

std::shared_ptr<RemoteModel> make_ollama_model(const OllamaReference& reference) {
  return std::make_shared<OllamaModel>(reference);
}

}  // namespace plimsoll
