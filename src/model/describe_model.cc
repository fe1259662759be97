#include "model/describe_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "model/families/families.h"

namespace plimsoll {
namespace {

struct Family {
  std::string_view name;
  Name model_type;
  void (*describe)(SpecBuilder&);
};

constexpr Family kFamilies[] = {
    {"gpt2", {"gpt2", "gpt2"}, describe_gpt2},     {"llama", {"llama", "llama"}, describe_llama},
    {"mistral", {"mistral"}, describe_llama},      {"qwen2", {"qwen2", "qwen2"}, describe_qwen2},
    {"qwen3", {"qwen3", "qwen3"}, describe_qwen3},
};

const Family& family_of(const SpecBuilder& builder) {
  const std::string type = builder.settings.model_type();
  std::set<std::string_view> names;
  for (const Family& family : kFamilies) {
    const std::string_view known = builder.settings.is_gguf() ? family.model_type.gguf : family.model_type.transformers;
    if (!known.empty() && known == type) return family;
    names.insert(family.name);
  }
  fail(ErrorKind::kBadModel, "unsupported_architecture",
       "{} has the architecture \"{}\", which Plimsoll cannot run; choose a model of one of these families: {}",
       builder.checkpoint.path, printable(type), fmt::join(names, ", "));
}

/// A tensor that the family does not know would change the model's answers, so running without it is a guess.
void account_for_tensors(SpecBuilder& builder) {
  const std::vector<TensorInfo>& tensors = builder.checkpoint.tensors.all();
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (builder.uses[i] == SpecBuilder::Use::kParameter) builder.spec.parameter_count += tensors[i].elements();
    if (builder.uses[i] == SpecBuilder::Use::kUnknown) {
      builder.settings.refuse("unsupported_tensor",
                              fmt::format("a tensor that its family does not have ({})", printable(tensors[i].name)));
    }
  }
}

}  // namespace

ModelSpec describe_model(const Checkpoint& checkpoint) {
  SpecBuilder builder(checkpoint);
  const Family& family = family_of(builder);
  if (checkpoint.tensors.all().empty()) {
    fail(ErrorKind::kBadModel, "no_weights", "{} holds no weights, so it serves only `tokenize`; name a whole model",
         checkpoint.path);
  }
  if (const std::optional<Settings> quantization = builder.settings.section("quantization_config")) {
    const std::string method = quantization->text({"quant_method"}).value_or("unnamed");
    builder.settings.refuse("unsupported_type", fmt::format("{} quantization", printable(method)));
  }
  builder.spec.family = family.name;
  family.describe(builder);
  account_for_tensors(builder);
  return std::move(builder.spec);
}

}  // namespace plimsoll
