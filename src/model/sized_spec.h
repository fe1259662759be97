#pragma once

#include "model/model_sizes.h"
#include "model/model_spec.h"

namespace plimsoll {

/// A stand-in for a model whose tensors we have not seen, to plan with and never to load: lowered, it has about the
/// weights, cache, scratch and work of the real one. Any footprint has one, even of a model that we do not run.
ModelSpec approximate_spec(const ModelSizes& model_sizes);

/// Whether it learns an embedding for each position, which makes its trained context a hard limit.
bool has_position_table(const ModelSizes& model_sizes);

/// With the bytes that our engine holds: FP8 as F16, and vectors as F32.
ModelSizes as_held(ModelSizes model_sizes);

/// The architecture or the type of weights that our engine lacks, as a sentence. Empty if it has both.
std::string why_not_runnable(const ModelSizes& model_sizes);

}  // namespace plimsoll
