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

void add_structure(const ModelSpec& spec, Inspection& inspection) {
  std::vector<uint64_t> layers(spec.layers.size());
  uint64_t pinned = 0;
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
  profile.pinned_parameter_bytes = exact(pinned);
  profile.largest_execution_group_bytes = exact(*std::max_element(layers.begin(), layers.end()));
  profile.largest_adjacent_execution_groups_bytes = exact(adjacent);
  // Every tensor is accounted for, and these families have none of the three.
  profile.expert_parameter_bytes = profile.lookup_table_bytes = profile.embedded_draft_layers = exact(0);
  inspection.parameter_count = inspection.text_parameter_count = inspection.active_parameter_count =
      exact(spec.parameter_count);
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
