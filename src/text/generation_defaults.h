#pragma once

#include <optional>
#include <vector>

#include "base/token.h"
#include "formats/checkpoint.h"
#include "text/tokenizer.h"

namespace plimsoll {

/// How a model's makers say it should be run. A value that is absent, or outside its valid range, is left empty.
struct GenerationDefaults {
  std::vector<Token> stop_tokens;    ///< Sorted, without repeats.
  std::optional<float> temperature;  ///< 0 where the model says `do_sample: false`.
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repeat_penalty;
  std::optional<int> repeat_window;

  bool operator==(const GenerationDefaults&) const = default;
};

/// `tokenizer` may be null; stop tokens that are named by their text are then left out.
GenerationDefaults read_generation_defaults(const Checkpoint& checkpoint, const Tokenizer* tokenizer);

}  // namespace plimsoll
