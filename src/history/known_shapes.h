#pragma once

// KnownShape gives the shape of a well-known model, since llama-bench names one only by its architecture and size.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/model_sizes.h"

namespace plimsoll {

struct KnownShape {
  std::string name;          ///< On the hub.
  std::string architecture;  ///< As GGUF names it.
  uint64_t parameters = 0;   ///< Of the text model, with a tied head once.
  std::string config;        ///< As JSON.

  /// With the same widths, and as many layers as come nearest to `other_parameters`, unless that is 0.
  ModelSizes model_sizes(uint64_t other_parameters = 0) const;
};

const std::vector<KnownShape>& known_shapes();

/// Whether a GGUF file of `model` could count so many parameters. It may hold a copy of a tied head, and draft layers.
bool could_count(const ModelSizes& model, uint64_t parameters);

struct RecognisedShape {
  ModelSizes model_sizes;
  bool is_guessed = false;  ///< A dense model that is not known, as its nearest kin with more or fewer layers.
};

/// From a description such as "llama 7B Q4_0". Nothing where a guess could be far off, as with experts.
std::optional<RecognisedShape> recognise_shape(std::string_view description, uint64_t parameters);

}  // namespace plimsoll
