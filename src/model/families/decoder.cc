#include "model/families/decoder.h"

#include <cmath>

#include "base/fail.h"
#include "model/rope.h"

namespace plimsoll {
namespace {

constexpr Name kHeads{"num_attention_heads", "attention.head_count"};
constexpr Name kKvHeads{"num_key_value_heads", "attention.head_count_kv"};

/// GGUF keeps each rotated pair side by side; we keep a head's two halves apart, as transformers does.
RowMap separate_pairs(int head_width) {
  return [=](int row) {
    const int index = row % head_width;
    const int half = head_width / 2;
    return int64_t{row - index + (index < half ? 2 * index : 2 * (index - half) + 1)};
  };
}

}  // namespace

int checked_width(const Settings& settings, Name name, int a, int b) {
  if (int64_t{a} * b > Settings::kLargestCount) settings.reject(name, "is too large");
  return a * b;
}

Activation read_activation(const Settings& settings, Name name, Activation fallback) {
  const std::optional<std::string> text = settings.text(name);
  if (!text) return fallback;
  if (*text == "silu" || *text == "swish") return Activation::kSilu;
  if (*text == "gelu_new" || *text == "gelu_pytorch_tanh" || *text == "gelu_fast") return Activation::kGeluTanh;
  settings.refuse("unsupported_activation", fmt::format("the activation \"{}\"", printable(*text)));
}

void bind_embedding_and_head(SpecBuilder& builder, const TensorScope& body, Name embedding, bool tied_by_default) {
  constexpr Name kHead{"lm_head.weight", "output.weight"};
  const Settings& settings = builder.settings;
  const TensorScope root(builder);
  ModelSpec& spec = builder.spec;
  const bool is_tied =
      settings.is_gguf() ? !root.has(kHead) : settings.flag({"tie_word_embeddings"}).value_or(tied_by_default);

  if (is_tied && !body.has(embedding) && root.has(kHead)) {  // safetensors may keep either name of a tied pair.
    spec.vocabulary = settings.size({"vocab_size"}, root.rows_of(kHead));
    spec.embedding = root.matrix(kHead, spec.vocabulary, spec.width);
  } else {
    spec.vocabulary = settings.size({"vocab_size"}, body.rows_of(embedding));
    spec.embedding = body.matrix(embedding, spec.vocabulary, spec.width);
    root.ignore(kHead);
  }
  spec.head = is_tied ? Linear{spec.embedding} : root.linear({"lm_head", "output"}, spec.vocabulary, spec.width);
}

Decoder::Decoder(SpecBuilder& builder, int default_head_width) : builder_(builder), body_(builder) {
  const Settings& settings = builder.settings;
  layer_count = settings.size({"num_hidden_layers", "block_count"});
  width = settings.size({"hidden_size", "embedding_length"});
  heads = settings.size(kHeads);
  kv_heads = settings.size(kKvHeads, heads);
  head_width =
      settings.size({"head_dim", "attention.key_length"}, default_head_width > 0 ? default_head_width : width / heads);
  epsilon = static_cast<float>(settings.positive({"rms_norm_eps", "attention.layer_norm_rms_epsilon"}, 1e-6));
  if (heads % kv_heads != 0) settings.reject(kKvHeads, "does not divide the number of heads");
  checked_width(settings, kHeads, heads, head_width);
  layer_kinds_ = settings.texts({"layer_types"});
  if (!layer_kinds_.empty() && std::ssize(layer_kinds_) < layer_count) settings.reject({"layer_types"}, "is too short");

  if (!body_.has({"norm.weight", "output_norm.weight"})) body_ = body_.in({"model."});
  ModelSpec& spec = builder.spec;
  spec.width = width;
  spec.trained_context = settings.size({"max_position_embeddings", "context_length"});
  bind_embedding_and_head(builder, body_, {"embed_tokens.weight", "token_embd.weight"}, false);
  spec.final_norm = norm(body_, {"norm", "output_norm"});

  constexpr Name kDivisors{"rotary_emb.inv_freq", "rope_freqs.weight"};
  if (settings.is_gguf() && body_.has(kDivisors)) {
    rope_divisors_ = body_.vector(kDivisors, static_cast<int>(read_rope(settings, head_width, "").frequencies.size()));
  }
  body_.ignore(kDivisors);  // Not a parameter.
}

std::optional<std::string> Decoder::layer_kind(int index) const {
  return layer_kinds_.empty() ? std::nullopt : std::optional(layer_kinds_[index]);
}

Norm Decoder::norm(const TensorScope& scope, Name name) const {
  return scope.norm(name, Norm::Kind::kRms, width, epsilon);
}

Attention Decoder::attention(const TensorScope& scope, const AttentionOptions& options) const {
  const Settings& settings = builder_.settings;
  const TensorScope tensors = scope.in({"self_attn."});
  const LinearOptions plain{.needs_bias = options.needs_qkv_bias || settings.flag({"attention_bias"}).value_or(false)};
  LinearOptions rotated = plain;
  if (settings.is_gguf() && options.gguf_interleaves_pairs) rotated.source_row = separate_pairs(head_width);

  Attention attention{.heads = heads, .scale = 1 / std::sqrt(static_cast<float>(head_width))};
  attention.query = tensors.linear({"q_proj", "attn_q"}, heads * head_width, width, rotated);
  attention.key = tensors.linear({"k_proj", "attn_k"}, kv_heads * head_width, width, rotated);
  attention.value = tensors.linear({"v_proj", "attn_v"}, kv_heads * head_width, width, plain);
  attention.output = tensors.linear({"o_proj", "attn_output"}, width, heads * head_width);
  if (options.has_head_norms) {
    attention.query_norm = tensors.norm({"q_norm", "attn_q_norm"}, Norm::Kind::kRms, head_width, epsilon);
    attention.key_norm = tensors.norm({"k_norm", "attn_k_norm"}, Norm::Kind::kRms, head_width, epsilon);
  }
  tensors.ignore({"rotary_emb.inv_freq"});

  Rope rope = read_rope(settings, head_width, options.window > 0 ? "sliding_attention" : "full_attention");
  if (rotated.source_row && 2 * std::ssize(rope.frequencies) != head_width) {
    settings.refuse("unsupported_rope", "a partial rotation of interleaved pairs");
  }
  rope.divisors = rope_divisors_;
  attention.rope = builder_.add_rope(rope);
  attention.state = builder_.add_state(
      {.heads = kv_heads, .key_width = head_width, .value_width = head_width, .window = options.window});
  return attention;
}

FeedForward Decoder::feed_forward(const TensorScope& scope) const {
  const Settings& settings = builder_.settings;
  const TensorScope tensors = scope.in({"mlp."});
  const int hidden = settings.size({"intermediate_size", "feed_forward_length"});
  const LinearOptions options{.needs_bias = settings.flag({"mlp_bias"}).value_or(false)};
  return {.activation = read_activation(settings, {"hidden_act"}, Activation::kSilu),
          .gate = tensors.linear({"gate_proj", "ffn_gate"}, hidden, width, options),
          .up = tensors.linear({"up_proj", "ffn_up"}, hidden, width, options),
          .down = tensors.linear({"down_proj", "ffn_down"}, width, hidden, options)};
}

void Decoder::add_plain_layer(int index, const AttentionOptions& options) const {
  const TensorScope scope = layer(index);
  builder_.spec.layers.push_back({{{norm(scope, {"input_layernorm", "attn_norm"}), attention(scope, options)},
                                   {norm(scope, {"post_attention_layernorm", "ffn_norm"}), feed_forward(scope)}}});
}

}  // namespace plimsoll
