#include "model/sizing/outline.h"

#include "model/sizing/storage_rules.h"
#include "model/sizing/tensor_names.h"

namespace plimsoll::sizing {
namespace {

/// Real configs have about a hundred. Each look-up is a search through them all.
constexpr size_t kMostSettings = 1024;

void limit_settings(const ModelConfig& settings, std::string_view name) {
  if (settings.keys().size() <= kMostSettings) return;
  settings.reject({name}, fmt::format("has more than {} settings", kMostSettings));
}

}  // namespace

Outline::Outline(const ModelConfig& text_settings, const Traits& family_traits)
    : settings(text_settings), traits(family_traits) {
  limit_settings(settings, "the model");
  model.format = ArtifactFormat::kSafeTensors;
  model.width = size(spelling({"n_embd", "hidden_size"}));
  model.vocabulary = size("vocab_size");
  model.trained_context = count(spelling({"n_positions", "max_position_embeddings"}));
  model.draft_layers =
      count(spelling({"num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules", "num_mtp_layers"}));
  model.tied = settings.flag({"tie_embedding"}).value_or(settings.ties_embeddings().value_or(false));
}

std::vector<int> Outline::list(std::string_view key) const {
  std::vector<int> entries = settings.counts({key});
  if (entries.size() > kMostLayers) settings.reject({key}, fmt::format("lists more than {} layers", kMostLayers));
  return entries;
}

std::optional<ModelConfig> Outline::section(std::string_view key) const {
  std::optional<ModelConfig> inner = settings.section(key);
  if (inner) limit_settings(*inner, key);
  return inner;
}

std::string_view Outline::spelling(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (settings.number({key})) return key;
  }
  return *(keys.end() - 1);
}

void Outline::add_layers(void (*add_layer)(Outline&), int layer_count) {
  const std::string_view key = spelling({"n_layer", "num_hidden_layers"});
  layer_count_ = layer_count > 0 ? layer_count : size(key);
  if (layer_count_ > kMostLayers) settings.reject({key}, fmt::format("is above {}", kMostLayers));
  for (int i = 0; i < layer_count_; ++i) {
    model.layers.emplace_back();
    prefix_ = fmt::format("{}.layers.{}.", model.architecture == "nemotron_h" ? "backbone" : "model", i);
    add_layer(*this);
  }
  prefix_.clear();
}

std::string Outline::kind_in(std::string_view key) const { return settings.text_at({key}, index()).value_or(""); }

void Outline::refuse_kind(std::string_view kind) const {
  fail_not_understood(settings, "unsupported_architecture", fmt::format("layers of the kind \"{}\"", printable(kind)));
}

void Outline::vector(std::string_view name, Checked length, Checked copies) {
  tensors.push_back({prefix_ + std::string(name), length.value, 0, copies.value});
}

void Outline::linear(std::string_view name, Checked rows, Checked columns, bool bias, Checked copies) {
  if (rows.value == 0 || columns.value == 0) return;
  tensors.push_back({prefix_ + std::string(name), rows.value, columns.value, copies.value});
  if (bias) vector(name, rows, copies);
}

void Outline::add_ends() {
  linear("model.embed_tokens", model.vocabulary, model.width);
  norms(1);
  if (!model.tied) linear("lm_head", model.vocabulary, model.width, flag("lm_head_bias"));
}

}  // namespace plimsoll::sizing
