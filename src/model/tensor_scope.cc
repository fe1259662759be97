#include "model/tensor_scope.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "formats/dequantize.h"
#include "kernels/kernel_set.h"

namespace plimsoll {
namespace {

Weight vector_of(int count, RowMap source_row = {}) {
  return {.form = Weight::Form::kVector, .shape = {TensorType::F32, 1, count}, .source_row = std::move(source_row)};
}

}  // namespace

int SpecBuilder::add_state(const StateSpec& state) {
  spec.states.push_back(state);
  return static_cast<int>(spec.states.size()) - 1;
}

int SpecBuilder::add_rope(const Rope& rope) {
  const auto index = std::find(spec.ropes.begin(), spec.ropes.end(), rope) - spec.ropes.begin();
  if (index == std::ssize(spec.ropes)) spec.ropes.push_back(rope);
  return static_cast<int>(index);
}

TensorScope TensorScope::in(Name prefix) const {
  TensorScope scope = *this;
  scope.prefix_ = full_name(prefix, "");
  return scope;
}

TensorScope TensorScope::layer(Name prefix, int index) const {
  TensorScope scope = *this;
  scope.prefix_ = full_name(prefix, std::to_string(index) + ".");
  scope.layer_ = index;
  return scope;
}

std::string TensorScope::full_name(Name name, std::string_view suffix) const {
  return fmt::format("{}{}{}", prefix_, builder_->settings.is_gguf() ? name.gguf : name.transformers, suffix);
}

const TensorInfo* TensorScope::find(Name name, std::string_view suffix) const {
  return builder_->checkpoint.tensors.find(full_name(name, suffix));
}

const TensorInfo& TensorScope::require(Name name, std::string_view suffix) const {
  const TensorInfo* tensor = find(name, suffix);
  if (tensor == nullptr) {
    fail(ErrorKind::kBadModel, "missing_tensor", "{} has no tensor {}; download the whole model again",
         builder_->checkpoint.path, full_name(name, suffix));
  }
  return *tensor;
}

int TensorScope::rows_of(Name name) const {
  const TensorInfo& tensor = require(name, "");
  if (tensor.shape.empty() || tensor.shape[0] == 0 || tensor.shape[0] > Settings::kLargestCount) {
    fail(ErrorKind::kBadModel, "wrong_shape", "{}: {} has the shape [{}], which cannot be right; download it again",
         builder_->checkpoint.path, tensor.name, fmt::join(tensor.shape, ", "));
  }
  return static_cast<int>(tensor.shape[0]);
}

void TensorScope::ignore(Name name) const {
  if (const TensorInfo* tensor = find(name, "")) {
    builder_->uses[tensor - builder_->checkpoint.tensors.all().data()] = SpecBuilder::Use::kIgnored;
  }
}

WeightId TensorScope::bind(const TensorInfo& tensor, std::initializer_list<int> stored_shape, Weight weight) const {
  const Checkpoint& checkpoint = builder_->checkpoint;
  const bool is_matrix = weight.form == Weight::Form::kMatrix;
  const bool is_readable = is_matrix ? has_kernel(tensor.type) : can_dequantize(tensor.type);
  if (!is_readable || (weight.transposed && takes_quantized_input(tensor.type))) {
    builder_->settings.refuse("unsupported_type", fmt::format("{} for {}", type_info(tensor.type).name, tensor.name));
  }
  if (!std::ranges::equal(tensor.shape, stored_shape, [](uint64_t a, int b) { return std::cmp_equal(a, b); })) {
    fail(ErrorKind::kBadModel, "wrong_shape",
         "{}: {} has the shape [{}], but the model's settings call for [{}]; download the model again", checkpoint.path,
         tensor.name, fmt::join(tensor.shape, ", "), fmt::join(stored_shape, ", "));
  }
  if (is_matrix) weight.shape.type = tensor.type;
  weight.layer = layer_;
  weight.tensor = &tensor - checkpoint.tensors.all().data();
  builder_->uses[weight.tensor] = SpecBuilder::Use::kParameter;
  builder_->spec.weights.push_back(std::move(weight));
  return static_cast<WeightId>(builder_->spec.weights.size()) - 1;
}

WeightId TensorScope::matrix(Name name, int rows, int columns) const {
  return bind(require(name, ""), {rows, columns}, {.shape = {.rows = rows, .columns = columns}});
}

WeightId TensorScope::vector(Name name, int count) const { return bind(require(name, ""), {count}, vector_of(count)); }

Linear TensorScope::linear(Name name, int rows, int columns, const LinearOptions& options) const {
  const int stored_rows = options.stored_rows == 0 ? rows : options.stored_rows;
  const TensorInfo& tensor = require(name, ".weight");
  const Weight weight{
      .shape = {.rows = rows, .columns = columns}, .source_row = options.source_row, .transposed = options.transposed};
  Linear linear{options.transposed ? bind(tensor, {columns, stored_rows}, weight)
                                   : bind(tensor, {stored_rows, columns}, weight)};
  if (options.needs_bias || find(name, ".bias") != nullptr) {
    linear.bias = bind(require(name, ".bias"), {stored_rows}, vector_of(rows, options.source_row));
  }
  return linear;
}

Norm TensorScope::norm(Name name, Norm::Kind kind, int count, float epsilon) const {
  Norm norm{kind, bind(require(name, ".weight"), {count}, vector_of(count)), kNoWeight, epsilon};
  if (kind == Norm::Kind::kLayer) norm.bias = bind(require(name, ".bias"), {count}, vector_of(count));
  return norm;
}

}  // namespace plimsoll
