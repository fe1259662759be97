#pragma once

// The precisions at which a model could be had.

#include "api/planning/subject.h"
#include "external/request.h"

namespace plimsoll {

struct Variant {
  enum class Basis {
    kHeader,     ///< The subject's own weights.
    kListing,    ///< Another file of its repository, of which the size is known.
    kRecipe,     ///< A file that could be made.
    kQuantized,  ///< The subject's own weights, quantized as our engine loads them.
  };

  Basis basis = Basis::kHeader;
  ModelIdentity identity;
  std::string weights = "stored";
  std::optional<ModelSizes> model_sizes;
  uint64_t bytes = 0;  ///< To download, or to make.
  bool is_at_hand = false;
  bool is_listed = false;  ///< It is one of a repository's GGUF files.
  std::string obstacle;    ///< Why the engine cannot have it, if so.
  std::shared_ptr<const ModelSpec> quantized_spec;
  uint64_t quantizing_bytes = 0;  ///< What that adds to the subject's overhead.
};

/// No engine means our own.
using EngineChoice = std::optional<ExternalEngine>;

/// What the planner may choose from under --weights; never empty. Throws kUsage for a precision that cannot be had.
std::vector<Variant> allowed_variants(Subject& subject, EngineChoice engine, const std::string& weights);
/// What "auto" may make of the subject's own weights at load, the most precise first.
std::vector<Variant> quantized_variants(const Subject& subject);
/// The smaller ones that the user's choice ruled out, to suggest when nothing fits.
std::vector<Variant> smaller_variants(Subject& subject, EngineChoice engine, double bits);

}  // namespace plimsoll
