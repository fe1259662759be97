#pragma once

// Tells models from projectors, adapters and draft models by their GGUF headers.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"

namespace plimsoll {

enum class GgufRole {
  kModel,
  kModelWithDraftLayers,
  kAuxiliary,  ///< A projector, an adapter, an importance matrix or a drafter: of no use without a model.
};

GgufRole role_by_header(const Checkpoint& checkpoint);

/// Corrects what names suggest, by the headers of the few files that `quant` could mean. Choosing among the files
/// that are left gives a model. A file that the user named in full is never questioned.
std::vector<std::string> filter_by_headers(const std::vector<std::string>& files, std::string_view quant,
                                           const std::function<GgufRole(const std::string& first_part)>& role_of);

}  // namespace plimsoll
