#pragma once

// What a model computes, in terms that no longer depend on its family or its file format.

#include <string>
#include <variant>
#include <vector>

#include "base/finding.h"
#include "kernels/kernel_types.h"
#include "model/weight.h"

namespace plimsoll {

constexpr int kNone = -1;

struct Linear {
  WeightId weight = kNoWeight;
  WeightId bias = kNoWeight;

  explicit operator bool() const { return weight != kNoWeight; }
};

struct Norm {
  enum class Kind { kAbsent, kRms, kLayer };

  Kind kind = Kind::kAbsent;
  WeightId weight = kNoWeight;
  WeightId bias = kNoWeight;
  float epsilon = 0;

  explicit operator bool() const { return kind != Kind::kAbsent; }
};

/// Rotary positions. Of a head's first 2n values, pair (i, n + i) turns by position × frequencies[i].
struct Rope {
  std::vector<float> frequencies;
  WeightId divisors = kNoWeight;  ///< GGUF stores Llama 3's scaling as a divisor for each frequency.
  float magnitude = 1;

  bool operator==(const Rope&) const = default;
};

/// What one layer remembers of a sequence.
struct StateSpec {
  enum class Kind {
    kKeysAndValues,  ///< Grows with the context, or up to `window` positions.
    kRecurrent,      ///< A fixed number of floats.
  };

  Kind kind = Kind::kKeysAndValues;
  int heads = 0;
  int key_width = 0;
  int value_width = 0;
  int window = 0;  ///< 0 for all positions.
  uint64_t floats = 0;
};

struct Attention {
  int heads = 0;
  int state = kNone;  ///< An index into ModelSpec::states, which has the key/value heads and the widths.
  int rope = kNone;   ///< An index into ModelSpec::ropes.
  float scale = 1;
  Linear query;
  Linear key;
  Linear value;
  Linear output;
  Norm query_norm;  ///< Over each head.
  Norm key_norm;
};

/// down(activation(gate(x)) × up(x)), or down(activation(up(x))) without a gate.
struct FeedForward {
  Activation activation = Activation::kSilu;
  Linear gate;
  Linear up;
  Linear down;
};

/// x += operation(norm(x))
struct Block {
  Norm norm;
  std::variant<Attention, FeedForward> operation;
};

struct Layer {
  std::vector<Block> blocks;
};

struct ModelSpec {
  std::string family;
  int width = 0;
  int vocabulary = 0;
  int trained_context = 0;

  WeightId embedding = kNoWeight;
  WeightId position_embedding = kNoWeight;  ///< If there is one, `trained_context` is a hard limit.
  std::vector<Layer> layers;
  Norm final_norm;
  Linear head;  ///< Its weight is `embedding` when the two are tied.

  std::vector<Weight> weights;
  std::vector<StateSpec> states;
  std::vector<Rope> ropes;
  uint64_t parameter_count = 0;  ///< Of the tensors that are used, each once.
  std::vector<Finding> findings;
};

}  // namespace plimsoll
