#include "model/describe_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/units.h"
#include "model/families/families.h"

namespace plimsoll {
namespace {

struct Family {
  std::string_view name;
  Name model_type;
  void (*describe)(SpecBuilder&);
};

constexpr Family kFamilies[] = {
    {"deepseek3", {"deepseek_v3", "deepseek2"}, describe_deepseek3},
    {"gemma3", {"gemma3_text", "gemma3"}, describe_gemma3},
    {"gemma4", {"gemma4_text", "gemma4"}, describe_gemma4},
    {"gemma4", {"gemma4_unified_text"}, describe_gemma4},
    {"glm4-moe", {"glm4_moe", "glm4moe"}, describe_glm4_moe},
    {"gpt-oss", {"gpt_oss", "gpt-oss"}, describe_gpt_oss},
    {"gpt2", {"gpt2", "gpt2"}, describe_gpt2},
    {"granite", {"granite", "granite"}, describe_granite},
    {"lfm2", {"lfm2", "lfm2"}, describe_lfm2},
    {"lfm2-moe", {"lfm2_moe", "lfm2moe"}, describe_lfm2},
    {"llama", {"llama", "llama"}, describe_llama},
    {"mistral", {"mistral", "mistral3"}, describe_llama},
    {"mistral", {"ministral"}, describe_llama},
    {"mixtral", {"mixtral"}, describe_llama},
    {"nemotron-h", {"nemotron_h", "nemotron_h"}, describe_nemotron_h},
    {"nemotron-h", {"", "nemotron_h_moe"}, describe_nemotron_h},
    {"phi3", {"phi3", "phi3"}, describe_phi3},
    {"qwen2", {"qwen2", "qwen2"}, describe_qwen2},
    {"qwen3", {"qwen3", "qwen3"}, describe_qwen3},
    {"qwen3-moe", {"qwen3_moe", "qwen3moe"}, describe_qwen3},
    {"qwen3-next", {"qwen3_next", "qwen3next"}, describe_qwen3_hybrid},
    {"qwen3.5", {"qwen3_5_text", "qwen35"}, describe_qwen3_hybrid},
    {"qwen3.5-moe", {"qwen3_5_moe_text", "qwen35moe"}, describe_qwen3_hybrid},
    {"smollm3", {"smollm3", "smollm3"}, describe_smollm3},
};

/// Where checkpoints keep their vision and audio towers and projectors, at the top or under "model.".
constexpr std::string_view kTowerPrefixes[] = {"visual.",
                                               "vision_tower.",
                                               "vision_model.",
                                               "multi_modal_projector.",
                                               "audio_tower.",
                                               "embed_vision.",
                                               "vision_embedder.",
                                               "embed_audio.",
                                               "v.",
                                               "a.",
                                               "mm."};

const Family* find_family(const ModelConfig& settings) {
  const std::string type = settings.model_type();
  for (const Family& family : kFamilies) {
    const std::string_view known = settings.is_gguf() ? family.model_type.gguf : family.model_type.transformers;
    if (!known.empty() && known == type) return &family;
  }
  return nullptr;
}

const Family& family_of(const SpecBuilder& builder) {
  if (const Family* family = find_family(builder.settings)) return *family;
  std::set<std::string_view> names;
  for (const Family& family : kFamilies) names.insert(family.name);
  fail(ErrorKind::kBadModel, "unsupported_architecture",
       "{} has the architecture \"{}\", which Plimsoll cannot run; choose a model of one of these families: {}",
       builder.checkpoint.path, printable(builder.settings.model_type()), fmt::join(names, ", "));
}

/// A tensor that the family does not know would change the model's answers, so running without it is a guess.
void account_for_tensors(SpecBuilder& builder) {
  ModelSpec& spec = builder.spec;
  const std::vector<TensorInfo>& tensors = builder.checkpoint.tensors.all();
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (builder.uses[i] == SpecBuilder::Use::kParameter) spec.parameter_count += tensors[i].elements();
    if (builder.uses[i] == SpecBuilder::Use::kPackedNibbles) spec.parameter_count += 2 * tensors[i].elements();
    if (builder.uses[i] != SpecBuilder::Use::kUnknown) continue;
    std::string_view name = tensors[i].name;
    if (name.starts_with("model.")) name.remove_prefix(6);
    if (std::ranges::any_of(kTowerPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); })) {
      spec.tower_parameters += tensors[i].elements();
    } else if (!name.starts_with("mtp.")) {
      builder.settings.refuse("unsupported_tensor",
                              fmt::format("a tensor that its family does not have ({})", printable(tensors[i].name)));
    }
  }
}

void check_rope_divisors(const SpecBuilder& builder) {
  for (const Rope& rope : builder.spec.ropes) {
    for (const WeightId id : {rope.divisors, rope.long_divisors}) {
      if (id == kNoWeight || builder.spec.weights[id].shape.columns == std::ssize(rope.frequencies)) continue;
      builder.settings.reject({"head_dim", "rope.dimension_count"}, "does not suit the stored RoPE factors");
    }
  }
}

void note_what_differs_from_the_files(ModelSpec& spec) {
  if (spec.tower_parameters > 0) {
    spec.findings.push_back(
        {Finding::Level::kWarning, "text_only",
         fmt::format("the model runs on text only; its vision or audio towers ({} parameters) are not loaded",
                     format_count(spec.tower_parameters))});
  }
  if (spec.draft_layers > 0) {
    spec.findings.push_back(
        {Finding::Level::kInfo, "draft_layers", "the model has draft layers, which only --draft embedded loads"});
  }
  if (std::ranges::any_of(spec.weights,
                          [](const Weight& each) { return each.encoding == Weight::Encoding::kScaledFp8; })) {
    spec.findings.push_back(
        {Finding::Level::kWarning, "fp8_as_f16",
         "FP8 weights are held as F16, at twice their stored size; a Q8_0 GGUF file would take half of that"});
  }
}

}  // namespace

bool engine_knows_architecture(const Checkpoint& checkpoint) { return find_family(ModelConfig(checkpoint)) != nullptr; }

ModelSpec describe_model(const Checkpoint& checkpoint) {
  SpecBuilder builder(checkpoint);
  const Family& family = family_of(builder);
  if (checkpoint.metadata.string("general.type") == "adapter") {
    fail(ErrorKind::kBadModel, "unsupported_model",
         "{} is an adapter, which Plimsoll does not apply; name a model into which it has been merged",
         checkpoint.path);
  }
  if (checkpoint.tensors.all().empty()) {
    fail(ErrorKind::kBadModel, "no_weights", "{} holds no weights, so it serves only `tokenize`; name a whole model",
         checkpoint.path);
  }
  if (const std::optional<ModelConfig> quantization = builder.settings.quantization()) {
    const std::string method = quantization->text({"quant_method"}).value_or("unnamed");
    if (method != "fp8" && method != "mxfp4") {
      builder.settings.refuse("unsupported_type", fmt::format("{} quantization", printable(method)));
    }
  }
  if (builder.settings.is_gguf() && checkpoint.metadata.contains("prism.hadamard.version")) {
    builder.settings.refuse("unsupported_type", "weights that expect a Hadamard transform of their inputs");
  }
  builder.spec.family = family.name;
  family.describe(builder);
  check_rope_divisors(builder);
  account_for_tensors(builder);
  note_what_differs_from_the_files(builder.spec);
  return std::move(builder.spec);
}

ModelSpec describe_draft_layer(const Checkpoint& checkpoint) {
  SpecBuilder builder(checkpoint);
  const Family& family = family_of(builder);
  builder.spec.family = family.name;
  builder.wants_draft_layer = family.describe == describe_qwen3_hybrid || family.describe == describe_glm4_moe ||
                              family.describe == describe_deepseek3;
  if (builder.wants_draft_layer) family.describe(builder);
  if (!builder.spec.hidden_input) {
    fail(ErrorKind::kUsage, "no_draft_layers",
         "{} has no draft layers that Plimsoll can run; use --draft lookup, or name a smaller model of its family",
         checkpoint.path);
  }
  check_rope_divisors(builder);
  return std::move(builder.spec);
}

}  // namespace plimsoll
