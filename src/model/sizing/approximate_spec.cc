// Each layer is built in its usual shape from the footprint's widths. One matrix of it then grows or shrinks until the
// layer has the right bytes, which accounts for gates, biases and whatever else the usual shape lacks.

#include <algorithm>
#include <tuple>

#include "formats/packed_matrix.h"
#include "model/sized_spec.h"
#include "model/sizing/checked.h"
#include "model/sizing/storage_rules.h"

namespace plimsoll {
namespace sizing {
namespace {

bool is_fp8(std::string_view storage) { return storage == "FP8" || storage == type_info(TensorType::F8_E4M3).name; }

std::optional<TensorType> runnable_type(std::string_view storage) {
  if (is_fp8(storage)) return TensorType::F16;
  for (const TensorTypeInfo& info : all_tensor_types()) {
    if (info.name == storage && can_pack(info.type)) return info.type;
  }
  return {};
}

/// The type that our engine would hold a part in, or one of about its size.
TensorType held_type(const ModelPart& part) {
  if (const std::optional<TensorType> type = runnable_type(part.storage)) return *type;
  return part.amount.bytes >= part.amount.parameters ? TensorType::Q8_0 : TensorType::Q4_0;
}

uint64_t held_bytes(const ModelPart& part) {
  if (part.role == ModelPart::Role::kVector) return checked_mul(part.amount.parameters, sizeof(float));
  return is_fp8(part.storage) ? checked_mul(part.amount.parameters, 2) : part.amount.bytes;
}

class SpecSketch {
  using Place = ModelPart::Place;
  using Role = ModelPart::Role;

 public:
  explicit SpecSketch(const ModelSizes& model) : model_(model), width_(model.width) {
    for (const ModelPart& part : model.parts) parts_[{part.place, part.layer}].push_back(&part);
  }

  ModelSpec build() && {
    spec_.family = model_.architecture;
    spec_.width = width_;
    spec_.vocabulary = model_.vocabulary;
    spec_.trained_context = model_.trained_context > 0 ? model_.trained_context : kContextIfUnstated;
    spec_.parameter_count = model_.text().parameters;
    spec_.tower_parameters = model_.towers.parameters;
    spec_.draft_layers = model_.draft_layers;
    spec_.findings = model_.findings;
    add_outside_layers();
    for (layer_ = 0; layer_ < std::ssize(model_.layers); ++layer_) add_layer(model_.layers[layer_]);
    return std::move(spec_);
  }

 private:
  static constexpr int kContextIfUnstated = 4096;
  static constexpr Norm kNorm{.kind = Norm::Kind::kRms};

  const std::vector<const ModelPart*>& parts_here() { return parts_[{place_, std::max(layer_, 0)}]; }

  /// That of the largest matrix here with this role, or else with any.
  TensorType type_for(Role role) {
    const auto rank = [&](const ModelPart* part) {
      return std::tuple(part->role == role, part->role != Role::kVector, part->amount.parameters);
    };
    const auto best = std::ranges::max_element(parts_here(), {}, rank);
    return best == parts_here().end() ? TensorType::F32 : held_type(**best);
  }

  Linear matrix(Role role, Checked rows, Checked columns, int slices = 1) {
    TensorType type = type_for(role);
    if (columns.value % type_info(type).block_values != 0)
      type = columns.value % 32 == 0 ? TensorType::Q5_0 : TensorType::F16;
    const MatrixShape shape{type, std::max(rows.narrow(), 1), std::max(columns.narrow(), 1)};
    built_ = built_ + Checked(shape.row_bytes()) * shape.rows * slices;
    spec_.weights.push_back({.shape = shape, .slices = slices, .layer = layer_, .stored_width = shape.columns});
    return {static_cast<WeightId>(spec_.weights.size()) - 1};
  }

  void begin(Place place) {
    place_ = place;
    built_ = 0;
  }

  /// Gives the matrices since `begin` the bytes of the parts there.
  void settle(Linear elastic) {
    Checked wanted;
    for (const ModelPart* part : parts_here()) wanted = wanted + held_bytes(*part);
    Weight& weight = spec_.weights[elastic.weight];
    const uint64_t others = built_.value - weight.parameter_bytes();
    const uint64_t left = wanted.value > others ? wanted.value - others : 0;
    weight.shape.rows = std::max(Checked(ceil_div(left, weight.shape.row_bytes() * weight.slices)).narrow(), 1);
  }

  void add_outside_layers() {
    begin(Place::kEmbedding);
    spec_.head = matrix(Role::kMatrix, model_.vocabulary, width_);
    spec_.embedding = spec_.head.weight;
    begin(Place::kHead);
    if (!model_.tied) spec_.head = matrix(Role::kMatrix, model_.vocabulary, width_);
    spec_.final_norm = kNorm;
    for (const Place place : {Place::kPinned, Place::kLookup}) {
      begin(place);
      if (!parts_here().empty()) settle(matrix(Role::kMatrix, 1, width_));
    }
  }

  int add_state(const StateSpec& state) {
    spec_.states.push_back(state);
    return static_cast<int>(spec_.states.size()) - 1;
  }

  int cache_of(const LayerSizes& layer) {
    const auto key = std::pair(layer.window, layer.key_width);
    if (layer.shares_kv && last_cache_.contains(key)) return last_cache_[key];
    return last_cache_[key] = add_state({.heads = layer.kv_heads,
                                         .key_width = layer.key_width,
                                         .value_width = layer.value_width,
                                         .window = layer.window,
                                         .values_in_keys = layer.latent});
  }

  Attention attention(const LayerSizes& layer) {
    Attention made{.heads = layer.heads, .state = cache_of(layer)};
    made.query = elastic_ = matrix(Role::kQuery, Checked(layer.heads) * layer.key_width, width_);
    made.output = matrix(Role::kAttentionOutput, width_, Checked(layer.heads) * layer.value_width);
    if (layer.shares_kv) return made;
    made.key = matrix(Role::kKey, Checked(layer.kv_heads) * layer.key_width, width_);
    made.value = matrix(Role::kValue, Checked(layer.kv_heads) * layer.value_width, width_);
    return made;
  }

  LatentAttention latent_attention(const LayerSizes& layer) {
    const Checked heads = layer.heads;
    const int rotated = std::max(layer.key_width - layer.value_width, 0);
    const int plain = std::max(layer.expanded_key_width - rotated, 32);
    const int values = std::max(layer.expanded_value_width, 32);
    const int inputs = layer.query_rank > 0 ? layer.query_rank : width_;
    LatentAttention made{.heads = layer.heads, .state = cache_of(layer), .query_norm = kNorm, .latent_norm = kNorm};
    if (layer.query_rank > 0) made.query_down = matrix(Role::kMatrix, inputs, width_);
    made.query_plain = elastic_ = matrix(Role::kMatrix, heads * plain, inputs);
    made.query_rotated = matrix(Role::kMatrix, heads * rotated, inputs);
    made.key_down = matrix(Role::kMatrix, layer.key_width, width_);
    made.key_up = matrix(Role::kMatrix, layer.value_width, plain, layer.heads);
    made.value_up = matrix(Role::kMatrix, values, layer.value_width, layer.heads);
    made.output = matrix(Role::kAttentionOutput, width_, heads * values);
    return made;
  }

  Convolution convolution(const LayerSizes& layer) {
    return {.taps = layer.convolution_taps,
            .state = add_state({.kind = StateSpec::Kind::kRecurrent, .floats = layer.convolution_state})};
  }

  /// It stands for Mamba too, which has the same products and nearly the same work.
  GatedDelta gated_delta(const LayerSizes& layer) {
    const int values = layer.recurrent_width;
    const int channels = Checked(layer.convolution_state / std::max(layer.convolution_taps - 1, 1)).narrow();
    Recurrence sizes{.value_heads = std::clamp(layer.recurrent_heads, 1, values),
                     .key_width = Checked(layer.recurrent_state / values).narrow()};
    sizes.key_heads = std::max((channels - values) / 2 / sizes.key_width, 1);
    sizes.value_width = values / sizes.value_heads;
    sizes.state = add_state({.kind = StateSpec::Kind::kRecurrent, .floats = layer.recurrent_state});
    sizes.step = matrix(Role::kMatrix, sizes.value_heads, width_);
    GatedDelta made{.convolution = convolution(layer), .recurrence = sizes, .head_norm = kNorm};
    made.mixed = matrix(Role::kQueryKeyValue, channels, width_);
    made.strength = matrix(Role::kMatrix, sizes.value_heads, width_);
    made.gate = elastic_ = matrix(Role::kMatrix, values, width_);
    made.output = matrix(Role::kMatrix, width_, values);
    return made;
  }

  ShortConvolution short_convolution(const LayerSizes& layer) {
    const auto square = [&] { return elastic_ = matrix(Role::kMatrix, width_, width_); };
    return {square(), square(), square(), convolution(layer), square()};
  }

  /// Experts may work in a narrower space than the model, and some networks have no gate.
  FeedForward network(int hidden, int slices) {
    Amount up;
    Amount down;
    for (const ModelPart* part : parts_here()) {
      if (part->role == Role::kUp) up += part->amount;
      if (part->role == Role::kDown) down += part->amount;
    }
    const uint64_t inputs = slices > 1 && down.parameters > 0 ? down.parameters / slices / hidden : width_;
    FeedForward made;
    if (up.parameters > down.parameters) made.gate = matrix(Role::kUp, hidden, inputs, slices);
    made.up = matrix(Role::kUp, hidden, inputs, slices);
    made.down = matrix(Role::kDown, inputs, hidden, slices);
    return made;
  }

  void add_layer(const LayerSizes& layer) {
    std::vector<Block> blocks;
    begin(Place::kLayer);
    elastic_ = {};
    if (layer.heads > 0)
      blocks.push_back(layer.latent ? Block{kNorm, latent_attention(layer)} : Block{kNorm, attention(layer)});
    if (layer.recurrent_state > 0) {
      blocks.push_back({kNorm, gated_delta(layer)});
    } else if (layer.convolution_state > 0) {
      blocks.push_back({kNorm, short_convolution(layer)});
    }
    FeedForward dense;
    if (layer.ffn_width > 0 || !elastic_) {
      dense = network(std::max(layer.ffn_width, 32), 1);
      elastic_ = dense.up;
    }
    Experts experts{.routing = {.experts = layer.experts, .used = layer.experts_used}, .shared = dense};
    if (layer.experts > 0) experts.router = matrix(Role::kRouter, layer.experts, width_);
    settle(elastic_);
    if (layer.experts > 0) {
      begin(Place::kExperts);
      experts.routed = network(layer.expert_width, layer.experts);
      settle(experts.routed.up);
      blocks.push_back({kNorm, experts});
    } else if (dense.up) {
      blocks.push_back({kNorm, dense});
    }
    spec_.layers.push_back({std::move(blocks)});
  }

  const ModelSizes& model_;
  int width_;
  std::map<std::pair<Place, int>, std::vector<const ModelPart*>> parts_;
  std::map<std::pair<int, int>, int> last_cache_;  ///< By window and key width.
  ModelSpec spec_;
  Place place_ = Place::kPinned;
  int layer_ = Weight::kOutsideLayers;
  Checked built_;
  Linear elastic_;
};

}  // namespace
}  // namespace sizing

ModelSpec approximate_spec(const ModelSizes& model_sizes) { return sizing::SpecSketch(model_sizes).build(); }

bool has_position_table(const ModelSizes& model_sizes) {
  // Nothing else outside the layers is this large.
  return model_sizes.trained_context > 0 &&
         model_sizes.other_pinned.parameters >= checked_mul(model_sizes.trained_context, model_sizes.width);
}

ModelSizes as_held(ModelSizes model_sizes) {
  for (ModelPart& part : model_sizes.parts) part.amount.bytes = sizing::held_bytes(part);
  model_sizes.sum_parts();
  return model_sizes;
}

std::string why_not_runnable(const ModelSizes& model_sizes) {
  if (model_sizes.family.empty()) {
    return fmt::format("Plimsoll's engine does not run the architecture \"{}\"", printable(model_sizes.architecture));
  }
  if (std::ranges::count(model_sizes.findings, sizing::kFp8WithoutBlocks, &Finding::code) > 0) {
    return "Plimsoll's engine does not run FP8 weights without block scales";
  }
  for (const ModelPart& part : model_sizes.parts) {
    const bool is_loaded = part.place != ModelPart::Place::kTower && part.place != ModelPart::Place::kDraft;
    if (!is_loaded || part.role == ModelPart::Role::kVector) continue;
    // Of safetensors' four-bit floats, it reads only gpt-oss's layout.
    const bool is_fp4 = part.storage == "NVFP4" || (part.storage == "MXFP4" && model_sizes.architecture != "gpt_oss");
    if ((is_fp4 && model_sizes.format == ArtifactFormat::kSafeTensors) || !sizing::runnable_type(part.storage)) {
      return fmt::format("Plimsoll's engine does not run {} weights", part.storage);
    }
  }
  return {};
}

}  // namespace plimsoll
