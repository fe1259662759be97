#pragma once

// Says what --weights and the labels of a repository's files mean.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/planning/planned_run.h"
#include "hub/model_reference.h"

namespace plimsoll {

/// Whether --weights names a precision, rather than "auto" or "stored".
bool names_a_precision(std::string_view weights);
/// Whether the model is what --weights asks for, by its main type ("q4_k_m" is mostly Q4_K) or by its :QUANT or file
/// name.
bool has_precision(const ModelIdentity& model, std::string_view weights);
/// The recipe of with_weights that is most like a file's label: "q4_k_m" for "UD-Q4_K_XL". Empty if none is.
std::string_view nearest_recipe(std::string_view label);

/// Empty unless MODEL is on the hub.
std::optional<HubReference> hub_reference_of(const std::string& model);
/// Whether MODEL is a repository, with the choice of its file left open.
bool leaves_file_open(const std::string& model);

/// The repository's GGUF models. Empty for another kind of location, and where the hub cannot be asked.
std::vector<Quantization> listed_quantizations(ModelLocation& location);
/// `model`, or its file of that precision if it is a repository that has one.
std::string model_with_weights(const std::string& model, std::string_view weights);

[[noreturn]] void fail_other_precision(const ModelIdentity& model, std::string_view weights);

}  // namespace plimsoll
