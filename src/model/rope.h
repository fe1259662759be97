#pragma once

#include <string_view>

#include "model/model_spec.h"
#include "model/settings.h"

namespace plimsoll {

/// The rotation of heads of `head_width` values in layers of one kind ("full_attention", "sliding_attention"), from
/// any of the spellings that transformers has used, or from GGUF. An unknown scaling is refused by name.
Rope read_rope(const Settings& settings, int head_width, std::string_view layer_kind, double default_base = 10000);

}  // namespace plimsoll
