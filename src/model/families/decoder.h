#pragma once

#include "model/tensor_scope.h"

namespace plimsoll {

struct AttentionOptions {
  int window = 0;
  bool needs_qkv_bias = false;
  bool has_head_norms = false;
  bool gguf_interleaves_pairs = false;  ///< llama.cpp's converter reorders Q's and K's rows for this family.
};

/// The parts of a decoder that are laid out and named as Llama's are, which most families share.
class Decoder {
 public:
  explicit Decoder(SpecBuilder& builder, int default_head_width = 0);

  TensorScope layer(int index) const { return body_.layer({"layers.", "blk."}, index); }
  /// config.json's `layer_types` entry, if it has that list.
  std::optional<std::string> layer_kind(int index) const;

  Norm norm(const TensorScope& scope, Name name) const;
  Attention attention(const TensorScope& scope, const AttentionOptions& options) const;
  FeedForward feed_forward(const TensorScope& scope) const;
  /// Adds a layer of attention and then a feed-forward network, each after its norm.
  void add_plain_layer(int index, const AttentionOptions& options) const;

  int layer_count;
  int width;
  int heads;
  int kv_heads;
  int head_width;
  float epsilon;

 private:
  SpecBuilder& builder_;
  TensorScope body_;
  std::vector<std::string> layer_kinds_;
  WeightId rope_divisors_ = kNoWeight;
};

/// Binds the input embedding and the output head, once if they are tied, and sets the vocabulary's size.
void bind_embedding_and_head(SpecBuilder& builder, const TensorScope& body, Name embedding, bool tied_by_default);

Activation read_activation(const Settings& settings, Name name, Activation fallback);

/// a × b, refused if it is larger than any tensor's side.
int checked_width(const Settings& settings, Name name, int a, int b);

}  // namespace plimsoll
