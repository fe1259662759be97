#include "history/known_shapes.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "device/system_files.h"
#include "device/table.h"
#include "formats/checkpoint.h"

namespace plimsoll {
namespace {

constexpr std::string_view kShapeTable =
#include "embedded/model_shapes.csv.inc"
    ;

// The rest are keys of a config.
constexpr size_t kOwnShapeColumns = 4;
constexpr std::string_view kShapeColumns[] = {"name",
                                              "architecture",
                                              "parameters",
                                              "more",
                                              "model_type",
                                              "hidden_size",
                                              "num_hidden_layers",
                                              "num_attention_heads",
                                              "num_key_value_heads",
                                              "head_dim",
                                              "intermediate_size",
                                              "vocab_size",
                                              "tie_word_embeddings"};

/// "a|b" is a pattern that repeats through the layers.
Json config_value(std::string_view text, size_t layers) {
  if (const std::vector<std::string_view> pattern = split(text, "|"); pattern.size() > 1) {
    Json list = Json::array();
    for (size_t layer = 0; layer < layers; ++layer) list.push_back(pattern[layer % pattern.size()]);
    return list;
  }
  const Json value = Json::parse(text, nullptr, false);
  return value.is_discarded() ? Json(text) : value;
}

KnownShape listed_shape(const TableRow& row) {
  Json config = {{"dtype", "bfloat16"}};
  const size_t layers = leading_number(row.at("num_hidden_layers").text).value_or(0);
  for (const std::string_view key : std::span(kShapeColumns).subspan(kOwnShapeColumns)) {
    if (row.contains(key)) config[std::string(key)] = config_value(row.at(key).text, layers);
  }
  if (row.contains("more")) {
    for (const std::string_view entry : split(row.at("more").text, " ")) {
      const size_t equals = entry.find('=');
      config[std::string(entry.substr(0, equals))] = config_value(entry.substr(equals + 1), layers);
    }
  }
  return {row.at("name").text, row.at("architecture").text, leading_number(row.at("parameters").text).value_or(0),
          dump_json(config, -1)};
}

double times_apart(uint64_t one, uint64_t other) {
  return static_cast<double>(std::max(one, other)) / static_cast<double>(std::min(one, other));
}

/// llama.cpp writes "8x7B", "30B.A3B" or "17Bx16E".
bool is_size_with_experts(std::string_view size) { return size.find_first_of("xa") != std::string_view::npos; }

}  // namespace

ModelSizes KnownShape::model_sizes(uint64_t other_parameters) const {
  const auto json = std::make_shared<Json>(Json::parse(config));
  const Checkpoint checkpoint{.path = name, .format = ArtifactFormat::kSafeTensors, .config = json};
  ModelSizes model = sizes_of(checkpoint);
  if (other_parameters == 0) return model;
  const auto outside = static_cast<double>((model.pinned() + model.lookup).parameters);
  const double share = (static_cast<double>(other_parameters) - outside) / (static_cast<double>(parameters) - outside);
  (*json)["num_hidden_layers"] = std::max(1L, std::lround(share * static_cast<double>(model.layers.size())));
  return sizes_of(checkpoint);
}

const std::vector<KnownShape>& known_shapes() {
  static const std::vector<KnownShape> kShapes = [] {
    std::vector<KnownShape> shapes;
    for (const TableRow& row : read_table(std::string(kShapeTable), "model_shapes.csv", kShapeColumns)) {
      shapes.push_back(listed_shape(row));
    }
    return shapes;
  }();
  return kShapes;
}

bool could_count(const ModelSizes& model, uint64_t parameters) {
  // Markdown has three digits, and tunings add tokens. GLM-4.5-Air's draft layer is 3.4% of it.
  const double tolerance = model.routed().parameters > 0 ? 1.04 : 1.01;
  const uint64_t text = model.text().parameters;
  const uint64_t copied_head = model.tied ? model.embedding.parameters : 0;
  return std::min({times_apart(text, parameters), times_apart(text + copied_head, parameters),
                   times_apart(text + model.draft.parameters, parameters)}) <= tolerance;
}

std::optional<RecognisedShape> recognise_shape(std::string_view description, uint64_t parameters) {
  constexpr double kFarthestGuess = 5;
  const std::string lower = lower_ascii(description);
  const std::vector<std::string_view> words = split(lower, " ");
  if (words.size() < 2) return std::nullopt;

  const KnownShape* nearest = nullptr;
  for (const KnownShape& shape : known_shapes()) {
    if (shape.architecture != words[0]) continue;
    ModelSizes model = shape.model_sizes();
    if (could_count(model, parameters)) return RecognisedShape{std::move(model)};
    // A list of layers cannot be stretched.
    if (model.routed().parameters > 0 || shape.config.find("layer_types") != std::string::npos) continue;
    if (nearest == nullptr || times_apart(shape.parameters, parameters) < times_apart(nearest->parameters, parameters))
      nearest = &shape;
  }
  if (nearest == nullptr || is_size_with_experts(words[1]) ||
      times_apart(nearest->parameters, parameters) > kFarthestGuess) {
    return std::nullopt;
  }
  ModelSizes guess = nearest->model_sizes(parameters);
  if (times_apart(guess.text().parameters, parameters) > 1.1) return std::nullopt;
  return RecognisedShape{std::move(guess), true};
}

}  // namespace plimsoll
