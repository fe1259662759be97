#include "model/inspection.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "model/describe_model.h"
#include "model/settings.h"

namespace plimsoll {
namespace {

using Count = Observed<uint64_t>;

void add_stored_sizes(const Checkpoint& checkpoint, ModelResourceProfile& profile) {
  uint64_t total = 0;
  uint64_t largest = 0;
  for (const TensorInfo& tensor : checkpoint.tensors.all()) {
    total = checked_add(total, tensor.bytes);
    largest = std::max(largest, tensor.bytes);
  }
  profile.tensor_count = checkpoint.tensors.all().size();
  profile.checkpoint_shards = checkpoint.shards.size();
  profile.stored_tensor_bytes = Count::exact(total, "tensor headers");
  profile.largest_stored_tensor_bytes = Count::exact(largest, "tensor headers");
}

struct RoutedExperts {
  uint64_t bytes = 0;
  uint64_t idle_parameters = 0;  ///< Those that one token does not use.
};

RoutedExperts count_routed_experts(const ModelSpec& spec) {
  RoutedExperts total;
  for (const Layer& layer : spec.layers) {
    for (const Block& block : layer.blocks) {
      const auto* experts = std::get_if<Experts>(&block.operation);
      if (experts == nullptr) continue;
      const auto& [activation, gate, up, down] = experts->routed;
      for (const WeightId id : {gate.weight, gate.bias, up.weight, up.bias, down.weight, down.bias}) {
        if (id == kNoWeight) continue;
        const Weight& weight = spec.weights[id];
        total.bytes += weight.parameter_bytes();
        total.idle_parameters += weight.parameters() / weight.slices * (weight.slices - experts->routing.used);
      }
    }
  }
  return total;
}

void add_structure(const ModelSpec& spec, Inspection& inspection) {
  std::vector<uint64_t> layers(spec.layers.size());
  uint64_t pinned = 0;
  const WeightId table = spec.layer_inputs.table;
  const uint64_t lookup = table == kNoWeight ? 0 : spec.weights[table].parameter_bytes();
  uint64_t total = 0;
  for (const Weight& weight : spec.weights) {
    (weight.layer == Weight::kOutsideLayers ? pinned : layers[weight.layer]) += weight.parameter_bytes();
    total += weight.parameter_bytes();
  }
  uint64_t adjacent = layers[0];
  for (size_t i = 1; i < layers.size(); ++i) adjacent = std::max(adjacent, layers[i - 1] + layers[i]);

  const auto exact = [&](uint64_t value) { return Count::exact(value, "tensor headers, bound as " + spec.family); };
  ModelResourceProfile& profile = inspection.profile;
  profile.model_family = spec.family;
  profile.materialized_parameter_bytes = exact(total);
  profile.pinned_parameter_bytes = exact(pinned - lookup);
  profile.largest_execution_group_bytes = exact(*std::max_element(layers.begin(), layers.end()));
  profile.largest_adjacent_execution_groups_bytes = exact(adjacent);
  const RoutedExperts experts = count_routed_experts(spec);
  profile.expert_parameter_bytes = exact(experts.bytes);
  profile.lookup_table_bytes = exact(lookup);
  profile.embedded_draft_layers = Count::exact(spec.draft_layers, "the model's settings");
  inspection.parameter_count = exact(spec.parameter_count + spec.tower_parameters);
  inspection.text_parameter_count = exact(spec.parameter_count);
  inspection.active_parameter_count = exact(spec.parameter_count - experts.idle_parameters);
  inspection.findings = spec.findings;
}

void mark_structure_unknown(const Error& cause, Inspection& inspection) {
  ModelResourceProfile& profile = inspection.profile;
  for (Count* field :
       {&profile.materialized_parameter_bytes, &profile.pinned_parameter_bytes, &profile.largest_execution_group_bytes,
        &profile.largest_adjacent_execution_groups_bytes, &profile.expert_parameter_bytes, &profile.lookup_table_bytes,
        &profile.embedded_draft_layers, &inspection.parameter_count, &inspection.text_parameter_count,
        &inspection.active_parameter_count}) {
    *field = Count::unavailable("the model's structure is not known (" + cause.code() + ")");
  }
  inspection.findings.push_back({Finding::Level::kError, cause.code(), cause.what()});
}

}  // namespace

Inspection inspect(const Checkpoint& checkpoint) {
  Inspection inspection{ModelResourceProfile::unmeasured(checkpoint.path, checkpoint.format)};
  inspection.profile.architecture = Settings(checkpoint).model_type();
  add_stored_sizes(checkpoint, inspection.profile);
  try {
    add_structure(describe_model(checkpoint), inspection);
  } catch (const Error& error) {
    if (!error.code().starts_with("unsupported_") && error.code() != "no_weights") throw;
    mark_structure_unknown(error, inspection);
  }
  return inspection;
}

}  // namespace plimsoll
