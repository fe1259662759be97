#include "api/planning/variants.h"

#include <algorithm>

#include "api/planning/plan_report.h"
#include "api/planning/quantizing.h"
#include "api/weights/weight_names.h"
#include "base/ascii.h"
#include "base/fail.h"
#include "model/sized_spec.h"

namespace plimsoll {
namespace {

using Basis = Variant::Basis;

constexpr std::string_view kUsualGgufRecipes[] = {"q8_0", "q6_k", "q5_k_m", "q4_k_m", "q3_k_m", "q2_k"};
constexpr std::string_view kUsualVllmRecipes[] = {"fp8", "awq"};
/// A precision counts as another only below this share of the bits.
constexpr double kSmallerShare = 0.97;
/// What stands in for weights that an engine cannot read may have this many times their bits: Q4_K_M for AWQ.
constexpr double kStandInShare = 1.3;

std::string llama_cpp_obstacle(const ModelSizes& model_sizes) {
  for (const char* storage : {"AWQ", "GPTQ", "INT", "FP8"}) {
    if (model_sizes.bytes_by_type.contains(storage)) return fmt::format("{} weights are for --engine vllm", storage);
  }
  return "";
}

std::string own_obstacle(const Subject& subject, const Variant& variant) {
  if (variant.quantized_spec || (variant.basis == Basis::kHeader && subject.spec)) return "";
  if (subject.refusal && (variant.basis == Basis::kHeader || subject.refusal->code() != "unsupported_type")) {
    return std::string(cause_of(*subject.refusal));
  }
  return why_not_runnable(*variant.model_sizes);
}

Variant header_variant(const Subject& subject) {
  return {.identity = subject.identity,
          .model_sizes = subject.model_sizes,
          .bytes = subject.is_config_only ? subject.model_sizes->text().bytes : subject.tensor_bytes,
          .is_at_hand = true};
}

Variant quantized_variant(const Subject& subject, const LoadPrecision& precision) {
  QuantizedModel model = quantized_model(*subject.spec, subject.identity, precision);
  return {.basis = Basis::kQuantized,
          .identity = std::move(model.identity),
          .weights = std::string(precision.name),
          .model_sizes = subject.model_sizes,
          .bytes = parameter_bytes_of(*model.spec),
          .quantized_spec = std::move(model.spec),
          .quantizing_bytes = model.held_bytes};
}

Variant derived_variant(Basis basis, ModelSizes model_sizes, const std::string& name, std::string_view label) {
  Variant variant{.basis = basis, .identity = identity_of(model_sizes, name), .weights = lower_ascii(label)};
  variant.identity.precision = label;
  variant.bytes = model_sizes.text().bytes;
  variant.model_sizes = std::move(model_sizes);
  return variant;
}

Variant recipe_variant(const Subject& subject, std::string_view recipe) {
  return derived_variant(Basis::kRecipe, with_weights(*subject.model_sizes, recipe), subject.identity.name,
                         upper_ascii(recipe));
}

Variant listed_variant(const Subject& subject, const Quantization& file, uint64_t header_bytes) {
  const std::string_view recipe = nearest_recipe(file.label);
  const ModelSizes& own = *subject.model_sizes;
  const uint64_t tensor_bytes = file.bytes - std::min(header_bytes, file.bytes / 2);
  const double bits = 8 * static_cast<double>(tensor_bytes) / static_cast<double>(own.text().parameters);
  const bool is_plausible = bits > 1 && bits < 40;
  Variant variant = derived_variant(Basis::kListing, is_plausible ? scaled_to(own, tensor_bytes, recipe) : own,
                                    file.model, file.label);
  if (!is_plausible) variant.obstacle = "by its size, it is another model";
  return variant;
}

/// The subject with its repository's other files; empty if there is no other.
std::vector<Variant> listed_variants(Subject& subject, EngineChoice engine) {
  if (!subject.location || !subject.model_sizes || engine == ExternalEngine::kVllm) return {};
  const std::vector<Quantization> files = listed_quantizations(*subject.location);
  const auto own = std::ranges::find_if(files, &Quantization::is_chosen);
  if (std::ssize(files) == (own == files.end() ? 0 : 1)) return {};

  const uint64_t header_bytes = own == files.end() ? 0 : own->bytes - std::min(own->bytes, subject.tensor_bytes);
  std::vector<Variant> variants;
  if (own == files.end() && !engine) variants.push_back(header_variant(subject));
  for (const Quantization& file : files) {
    Variant variant = file.is_chosen ? header_variant(subject) : listed_variant(subject, file, header_bytes);
    variant.identity.name = file.model;
    variant.identity.precision = file.label;
    variant.weights = lower_ascii(file.label);
    variant.bytes = file.bytes;
    variant.is_at_hand = file.is_cached;
    variant.is_listed = true;
    variants.push_back(std::move(variant));
  }
  return variants;
}

std::vector<Variant> recipes_below(const Subject& subject, EngineChoice engine, double bits) {
  std::vector<Variant> variants;
  if (!subject.model_sizes) return variants;
  using Recipes = std::span<const std::string_view>;
  for (const auto recipe : engine == ExternalEngine::kVllm ? Recipes(kUsualVllmRecipes) : Recipes(kUsualGgufRecipes)) {
    Variant variant = recipe_variant(subject, recipe);
    // Recipes come out alike where most weights must keep their type, as gpt-oss's experts do.
    if (variant.identity.bits >= kSmallerShare * bits) continue;
    bits = variant.identity.bits;
    variants.push_back(std::move(variant));
  }
  return variants;
}

std::vector<Variant> fixed_variant(const Subject& subject, EngineChoice engine, const std::string& weights) {
  if (const LoadPrecision* precision = !engine && subject.spec ? asked_precision(*subject.spec, weights) : nullptr) {
    return {quantized_variant(subject, *precision)};
  }
  if (has_precision(subject.identity, weights)) {
    std::vector<Variant> variants = {header_variant(subject)};
    variants[0].weights = weights;
    return variants;
  }
  if (!subject.location && subject.identity.precision == "MXFP4") {
    fail(ErrorKind::kUsage, "other_precision", "it is published only as MXFP4; drop --weights");
  }
  if (!subject.model_sizes || (!engine && subject.spec)) fail_other_precision(subject.identity, weights);
  Variant variant = recipe_variant(subject, weights);
  if (engine == ExternalEngine::kLlamaCpp && variant.model_sizes->format != ArtifactFormat::kGguf) {
    fail(ErrorKind::kUsage, "other_precision",
         "--weights {} is not a GGUF type; give one such as q4_k_m, or --engine vllm", weights);
  }
  return {std::move(variant)};
}

std::vector<Variant> open_variants(Subject& subject, EngineChoice engine) {
  std::vector<Variant> variants = subject.has_fixed_file ? std::vector<Variant>() : listed_variants(subject, engine);
  if (!variants.empty()) return variants;
  const bool needs_conversion = engine == ExternalEngine::kLlamaCpp && subject.model_sizes &&
                                subject.model_sizes->format != ArtifactFormat::kGguf;
  Variant stored = header_variant(subject);
  stored.is_at_hand = !needs_conversion;
  if (needs_conversion) stored.obstacle = llama_cpp_obstacle(*subject.model_sizes);
  if (!engine) stored.obstacle = own_obstacle(subject, stored);
  if (subject.is_config_only || needs_conversion) {
    variants = recipes_below(subject, engine, subject.identity.bits * (stored.obstacle.empty() ? 1 : kStandInShare));
  }
  variants.insert(variants.begin(), std::move(stored));
  return variants;
}

std::vector<Variant> with_obstacles(std::vector<Variant> variants, const Subject& subject, EngineChoice engine) {
  for (Variant& variant : variants) {
    if (!engine && variant.obstacle.empty()) variant.obstacle = own_obstacle(subject, variant);
  }
  std::ranges::stable_sort(variants, std::greater(), &Variant::bytes);
  return variants;
}

}  // namespace

std::vector<Variant> allowed_variants(Subject& subject, EngineChoice engine, const std::string& weights) {
  if (weights == "stored") return with_obstacles({header_variant(subject)}, subject, engine);
  return with_obstacles(weights == "auto" ? open_variants(subject, engine) : fixed_variant(subject, engine, weights),
                        subject, engine);
}

std::vector<Variant> quantized_variants(const Subject& subject) {
  std::vector<Variant> variants;
  if (!subject.spec) return variants;
  for (const LoadPrecision* precision : lower_precisions(*subject.spec, subject.identity)) {
    variants.push_back(quantized_variant(subject, *precision));
  }
  return variants;
}

std::vector<Variant> smaller_variants(Subject& subject, EngineChoice engine, double bits) {
  std::vector<Variant> variants = listed_variants(subject, engine);
  if (variants.empty() && !engine) variants = quantized_variants(subject);
  std::erase_if(variants, [&](const Variant& each) { return each.identity.bits >= kSmallerShare * bits; });
  // Another engine's own remedies already name a precision that could be made.
  if (variants.empty() && !engine) variants = recipes_below(subject, engine, bits);
  return with_obstacles(std::move(variants), subject, engine);
}

}  // namespace plimsoll
