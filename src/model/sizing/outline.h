#pragma once

// A model as its config.json describes it: each layer's sizes, and the tensors that transformers would build.

#include <string>
#include <string_view>
#include <vector>

#include "model/model_config.h"
#include "model/model_sizes.h"
#include "model/sizing/checked.h"

namespace plimsoll::sizing {

struct OutlinedTensor {
  std::string module;    ///< As checkpoints name it, since quantization_config goes by those names.
  uint64_t rows = 0;     ///< The length of a vector.
  uint64_t columns = 0;  ///< 0 for a vector.
  uint64_t copies = 1;   ///< One for each expert.
};

/// What sets a family's ordinary layers apart.
struct Traits {
  enum class Bias { kNone, kQueryKeyValue, kAll };
  enum class HeadNorms { kNone, kShared, kPerHead };
  /// Without `layer_types`: no layer, every layer, all but the last of each period, or from `max_window_layers` on.
  enum class Slides { kNever, kAlways, kPeriodic, kLate };

  Bias bias = Bias::kAll;  ///< Where `attention_bias` puts biases.
  HeadNorms head_norms = HeadNorms::kNone;
  Slides slides = Slides::kNever;
  int norms = 2;  ///< In each layer.
  bool norm_biases = false;
  bool experts = false;
  bool gated_query = false;
  bool fused_qkv = false;
};

class Outline {
 public:
  Outline(const ModelConfig& text_settings, const Traits& family_traits);

  int size(std::string_view key) const { return settings.size({key}); }
  int count(std::string_view key, int fallback = 0) const { return settings.count({key}).value_or(fallback); }
  bool flag(std::string_view key) const { return settings.flag({key}).value_or(false); }
  /// These two are read for each layer, so they refuse a length that would make that slow.
  std::vector<int> list(std::string_view key) const;
  std::optional<ModelConfig> section(std::string_view key) const;
  /// The first of a setting's spellings that has a value, or else the last.
  std::string_view spelling(std::initializer_list<std::string_view> keys) const;

  /// Reads the number of layers, unless it is given, and calls `add_layer` for each.
  void add_layers(void (*add_layer)(Outline&), int layer_count = 0);
  int index() const { return static_cast<int>(model.layers.size()) - 1; }
  int layer_count() const { return layer_count_; }
  LayerSizes& layer() { return model.layers.back(); }
  /// This layer's entry in a list of kinds; empty if there is no such list.
  std::string kind_in(std::string_view key) const;
  [[noreturn]] void refuse_kind(std::string_view kind) const;

  // Names are within the current layer, or outside `add_layers` whole.
  void vector(std::string_view name, Checked length, Checked copies = 1);
  void linear(std::string_view name, Checked rows, Checked columns, bool bias = false, Checked copies = 1);
  void norms(int number) { vector("norm", Checked(model.width) * number * (traits.norm_biases ? 2 : 1)); }
  /// The embedding, the final norm and the head.
  void add_ends();

  const ModelConfig settings;
  const Traits traits;
  ModelSizes model;  ///< Without parts.
  std::vector<OutlinedTensor> tensors;

 private:
  std::string prefix_;
  int layer_count_ = 0;
};

/// Throws "unsupported_architecture" for a model_type that is not known.
Outline outline_of(const Checkpoint& checkpoint);

}  // namespace plimsoll::sizing
