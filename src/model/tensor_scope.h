#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "model/model_spec.h"
#include "model/settings.h"

namespace plimsoll {

/// A ModelSpec under construction, and which of the checkpoint's tensors it has accounted for.
struct SpecBuilder {
  enum class Use : uint8_t { kUnknown, kParameter, kIgnored };

  explicit SpecBuilder(const Checkpoint& source)
      : checkpoint(source), settings(source), uses(source.tensors.all().size()) {}

  int add_state(const StateSpec& state);
  /// Layers that turn their heads alike share one table of angles.
  int add_rope(const Rope& rope);

  const Checkpoint& checkpoint;
  Settings settings;
  ModelSpec spec;
  std::vector<Use> uses;
};

struct LinearOptions {
  bool needs_bias = false;  ///< A bias is used whenever it is there.
  int stored_rows = 0;      ///< When the rows are a part of a fused tensor.
  RowMap source_row;
  bool transposed = false;
};

/// The tensors under one prefix. Binding one checks its presence, shape and type, and adds a Weight to the spec.
class TensorScope {
 public:
  explicit TensorScope(SpecBuilder& builder) : builder_(&builder) {}

  TensorScope in(Name prefix) const;
  /// "<prefix><index>.", whose weights count towards that layer.
  TensorScope layer(Name prefix, int index) const;

  bool has(Name name) const { return find(name, "") != nullptr; }
  /// The outermost dimension, for sizes that only the tensors state.
  int rows_of(Name name) const;
  /// Accounts for a tensor that is not needed, if it is there.
  void ignore(Name name) const;

  WeightId matrix(Name name, int rows, int columns) const;
  WeightId vector(Name name, int count) const;
  /// Binds "<name>.weight" and "<name>.bias".
  Linear linear(Name name, int rows, int columns, const LinearOptions& options = {}) const;
  Norm norm(Name name, Norm::Kind kind, int count, float epsilon) const;

 private:
  std::string full_name(Name name, std::string_view suffix) const;
  const TensorInfo* find(Name name, std::string_view suffix) const;
  const TensorInfo& require(Name name, std::string_view suffix) const;
  WeightId bind(const TensorInfo& tensor, std::initializer_list<int> stored_shape, Weight weight) const;

  SpecBuilder* builder_;
  std::string prefix_;
  int layer_ = Weight::kOutsideLayers;
};

}  // namespace plimsoll
