#include "model/families/decoder.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "model/rope.h"

namespace plimsoll {
namespace {

constexpr Name kHeads{"num_attention_heads", "attention.head_count"};
constexpr Name kKvHeads{"num_key_value_heads", "attention.head_count_kv"};
constexpr Name kLayers{"num_hidden_layers", "block_count"};
/// Some work grows with the layers times the tensors.
constexpr int kMostLayers = 1024;

/// A model that holds a known decoder in some other place, such as SmolVLM, also has its own way to prompt it.
void refuse_unknown_wrapper(const SpecBuilder& builder, const std::string& final_norm) {
  const TensorCatalog& tensors = builder.checkpoint.tensors;
  if (tensors.find("model." + final_norm) != nullptr) return;
  for (const TensorInfo& tensor : tensors.all()) {
    if (!tensor.name.ends_with("." + final_norm)) continue;
    const std::string place = tensor.name.substr(0, tensor.name.size() - final_norm.size() - 1);
    if (tensors.find(place + ".embed_tokens.weight") == nullptr) continue;
    const std::string type = builder.settings.outermost().text({"model_type"}).value_or("");
    builder.settings.refuse(
        "unsupported_architecture",
        fmt::format("the architecture \"{}\" with its text decoder under {}", printable(type), printable(place)));
  }
}

/// Where a checkpoint keeps its text decoder, which depends on what else it holds.
TensorScope find_body(SpecBuilder& builder, Name final_norm) {
  const TensorScope root(builder);
  const std::string weight = fmt::format("{}.weight", final_norm.transformers);
  for (const char* prefix : {"", "model.language_model.", "language_model.model.", "backbone."}) {
    if (root.in({prefix}).has({weight})) return root.in({prefix});
  }
  if (!builder.settings.is_gguf()) refuse_unknown_wrapper(builder, weight);
  return root.in({"model."});
}

}  // namespace

RowMap separate_pairs(int head_width, int rotated) {
  return [=](int row) {
    const int index = row % head_width;
    const int half = rotated / 2;
    return int64_t{index >= rotated ? row : row - index + (index < half ? 2 * index : 2 * (index - half) + 1)};
  };
}

int checked_width(const ModelConfig& settings, Name name, int a, int b) {
  if (int64_t{a} * b > ModelConfig::kLargestCount) settings.reject(name, "is too large");
  return a * b;
}

Activation read_activation(const ModelConfig& settings, Name name, Activation fallback) {
  const std::optional<std::string> text = settings.text(name);
  if (!text) return fallback;
  if (*text == "silu" || *text == "swish") return Activation::kSilu;
  if (*text == "gelu_new" || *text == "gelu_pytorch_tanh" || *text == "gelu_fast") return Activation::kGeluTanh;
  if (*text == "relu2") return Activation::kSquaredRelu;
  settings.refuse("unsupported_activation", fmt::format("the activation \"{}\"", printable(*text)));
}

void refuse_layer_kind(const ModelConfig& settings, std::string_view kind) {
  settings.refuse("unsupported_architecture", fmt::format("layers of the kind \"{}\"", printable(kind)));
}

Routing read_routing(const ModelConfig& settings, Name experts, Name used) {
  const Routing routing{.experts = settings.size(experts), .used = settings.size(used)};
  constexpr int kMostUsed = 256;
  if (routing.used > std::min(routing.experts, kMostUsed))
    settings.reject(used, "is more than the experts, or than 256");
  return routing;
}

void read_expert_groups(const ModelConfig& settings, Routing& routing) {
  constexpr Name kGroups{"n_group", "expert_group_count"};
  routing.groups = std::max(1, settings.count(kGroups).value_or(1));
  routing.groups_used = std::max(1, settings.count({"topk_group", "expert_group_used_count"}).value_or(routing.groups));
  if (routing.experts % routing.groups != 0 || routing.groups_used > routing.groups ||
      routing.experts / routing.groups * routing.groups_used < routing.used) {
    settings.reject(kGroups, "does not suit the number of experts");
  }
}

void bind_embedding_and_head(SpecBuilder& builder, const TensorScope& body, Name embedding, bool tied_by_default) {
  constexpr Name kHead{"lm_head.weight", "output.weight"};
  const ModelConfig& settings = builder.settings;
  TensorScope root(builder);
  if (root.in({"language_model."}).has(kHead)) root = root.in({"language_model."});
  ModelSpec& spec = builder.spec;
  const bool is_tied = settings.is_gguf() ? !root.has(kHead) : settings.ties_embeddings().value_or(tied_by_default);
  if (!is_tied && !root.has(kHead) && root.has({"score.weight"})) {
    settings.refuse("unsupported_architecture", "a classifier's head in place of a language model's");
  }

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

Decoder::Decoder(SpecBuilder& builder, const DecoderOptions& options)
    : builder_(builder), options_(options), body_(find_body(builder, options.final_norm)) {
  const ModelConfig& settings = builder.settings;
  ModelSpec& spec = builder.spec;
  if (!settings.flag({"is_causal", "attention.causal"}).value_or(true)) {
    settings.refuse("unsupported_architecture", "attention that looks ahead");
  }
  const int drafts = settings.count({"num_nextn_predict_layers", "nextn_predict_layers"}).value_or(0);
  // GGUF counts draft layers among its blocks.
  layer_count = options.layer_count ? *options.layer_count : settings.size(kLayers) - (settings.is_gguf() ? drafts : 0);
  if (layer_count < 1 || std::cmp_greater(layer_count + drafts, builder.uses.size())) {
    settings.reject(kLayers, "does not suit the tensors that are there");
  }
  if (layer_count + drafts > kMostLayers) settings.refuse("unsupported_architecture", "more than 1024 layers");
  for (int i = layer_count; i < layer_count + drafts; ++i) layer(i).ignore_rest();
  spec.draft_layers = std::max(drafts, settings.count({"mtp_num_hidden_layers"}).value_or(0));

  width = spec.width = settings.size({"hidden_size", "embedding_length"});
  heads = settings.size(kHeads);
  layer_kv_heads_ = settings.counts(kKvHeads);
  kv_heads = layer_kv_heads_.empty() ? settings.size(kKvHeads, heads) : std::ranges::max(layer_kv_heads_);
  const int usual_width =
      options.default_head_width > 0 && !settings.is_gguf() ? options.default_head_width : width / heads;
  head_width = settings.size({"head_dim", "attention.key_length"}, usual_width);
  checked_width(settings, kHeads, heads, head_width);
  epsilon = static_cast<float>(settings.positive(options.epsilon, options.default_epsilon));
  activation = read_activation(settings, {"hidden_act"}, Activation::kSilu);
  layer_kinds_ = settings.texts({"layer_types"});
  if (!layer_kinds_.empty() && std::ssize(layer_kinds_) < layer_count) settings.reject({"layer_types"}, "is too short");
  if (!layer_kv_heads_.empty() && std::ssize(layer_kv_heads_) < layer_count) settings.reject(kKvHeads, "is too short");

  spec.trained_context = settings.size({"max_position_embeddings", "context_length"});
  bind_embedding_and_head(builder, body_, options.embedding, options.tied_by_default);
  spec.final_norm = norm(body_, options.final_norm);
  bind_rope_divisors();
  if (builder.wants_draft_layer) bind_draft_layer();
}

void Decoder::bind_draft_layer() {
  ModelSpec& spec = builder_.spec;
  const auto bind = [&](const TensorScope& scope, Name token_norm, Name hidden_norm, Name join, Name final_norm) {
    spec.hidden_input = {norm(scope, token_norm), norm(scope, hidden_norm), scope.linear(join, width, 2 * width)};
    const std::string last =
        fmt::format("{}.weight", builder_.settings.is_gguf() ? final_norm.gguf : final_norm.transformers);
    if (scope.has({last, last})) spec.final_norm = norm(scope, final_norm);
    layer_count = 1;
    layer_kinds_ = {"full_attention"};
    layer_kv_heads_.clear();
  };
  // DeepSeek, GLM and all GGUF files number it after the other layers. Qwen keeps it apart.
  if (const TensorScope next = layer(layer_count); next.has({"eh_proj.weight", "nextn.eh_proj.weight"})) {
    bind(next, {"enorm", "nextn.enorm"}, {"hnorm", "nextn.hnorm"}, {"eh_proj", "nextn.eh_proj"},
         {"shared_head.norm", "nextn.shared_head_norm"});
    draft_layer_ = next;
  } else if (const TensorScope apart = TensorScope(builder_).in({"mtp."});
             !builder_.settings.is_gguf() && apart.has({"fc.weight"})) {
    bind(apart, {"pre_fc_norm_embedding"}, {"pre_fc_norm_hidden"}, {"fc"}, {"norm"});
    draft_layer_ = apart.layer({"layers."}, 0);
  }
}

void Decoder::bind_rope_divisors() {
  body_.ignore({"rotary_emb.inv_freq"});
  const auto bind = [&](std::string_view gguf_name, WeightId& id) {
    const Name name{"", gguf_name};
    if (body_.has(name)) id = body_.vector(name, body_.rows_of(name), {.is_parameter = false});
  };
  bind("rope_freqs.weight", rope_divisors_);
  bind("rope_factors_short.weight", rope_divisors_);
  bind("rope_factors_long.weight", long_rope_divisors_);
}

std::optional<std::string> Decoder::layer_kind(int index) const {
  return layer_kinds_.empty() ? std::nullopt : std::optional(layer_kinds_[index]);
}

std::vector<int> Decoder::counts_by_layer(Name name) const {
  std::vector<int> listed = builder_.settings.counts(name);
  if (!listed.empty() && std::ssize(listed) < layer_count) builder_.settings.reject(name, "is too short");
  return listed;
}

int Decoder::kv_heads_at(int index) const { return layer_kv_heads_.empty() ? kv_heads : layer_kv_heads_[index]; }

Norm Decoder::norm(const TensorScope& scope, Name name, int count) const {
  ValueMap offset;
  if (options_.norms_add_one && !builder_.settings.is_gguf()) offset = [](float weight) { return 1 + weight; };
  return scope.norm(name, Norm::Kind::kRms, count == 0 ? width : count, epsilon, offset);
}

Rope Decoder::rope(int head_values, std::string_view kind) const {
  Rope rope = read_rope(builder_.settings, head_values, kind, options_.default_rope_base);
  rope.divisors = rope_divisors_;
  rope.long_divisors = long_rope_divisors_;
  if (long_rope_divisors_ != kNoWeight) use_stored_long_rope(builder_.settings, rope);
  return rope;
}

Attention Decoder::attention(const TensorScope& scope, const AttentionOptions& options) const {
  const ModelConfig& settings = builder_.settings;
  const TensorScope tensors = scope.in(options.prefix);
  const int groups = options.kv_heads > 0 ? options.kv_heads : kv_heads;
  const int head = options.head_width > 0 ? options.head_width : head_width;
  if (groups == 0 || heads % groups != 0) settings.reject(kKvHeads, "does not divide the number of heads");
  const int queries = checked_width(settings, kHeads, heads, head);
  const int keys = groups * head;

  Attention attention{.heads = heads, .state = options.shared_state, .scale = 1 / std::sqrt(static_cast<float>(head))};
  int rotated_width = head;
  if (options.rotates) {
    const Rope turns =
        options.rope ? *options.rope : rope(head, options.window > 0 ? "sliding_attention" : "full_attention");
    attention.rope = builder_.add_rope(turns);
    rotated_width = 2 * static_cast<int>(turns.frequencies.size());
    if (rotated_width > head) settings.reject({"head_dim", "rope.dimension_count"}, "does not suit the rotation");
  }
  RowMap rotated;
  if (settings.is_gguf() && options.gguf_interleaves_pairs) rotated = separate_pairs(head, rotated_width);

  // llama.cpp's converter can fuse the three for any family.
  const bool is_fused = options.layout == AttentionOptions::Layout::kFused || tensors.has({"", "attn_qkv.weight"});
  const bool is_gated = options.layout == AttentionOptions::Layout::kGatedQueries;
  const int stored_queries = is_gated ? 2 * queries : queries;
  const auto project = [&](Name name, int first, int stored_rows, int rows, const RowMap& order) {
    if (!is_fused) return tensors.linear(name, rows, width, {options.needs_qkv_bias, stored_rows, order});
    const RowMap part = [=](int row) { return first + (order ? order(row) : row); };
    return tensors.linear({"qkv_proj", "attn_qkv"}, rows, width,
                          {options.needs_qkv_bias, stored_queries + 2 * keys, part});
  };
  const auto half_of_each_head = [=](int half) -> RowMap {
    return [=](int row) { return int64_t{row / head * 2 + half} * head + row % head; };
  };
  constexpr Name kQuery{"q_proj", "attn_q"};
  attention.query = project(kQuery, 0, stored_queries, queries, is_gated ? half_of_each_head(0) : rotated);
  if (is_gated) attention.gate = project(kQuery, 0, stored_queries, queries, half_of_each_head(1));
  if (options.has_head_norms) attention.query_norm = norm(tensors, options.query_norm, head);
  if (options.shared_state == kNone) {
    attention.key = project({"k_proj", "attn_k"}, stored_queries, keys, keys, rotated);
    if (!options.values_are_keys)
      attention.value = project({"v_proj", "attn_v"}, stored_queries + keys, keys, keys, {});
    if (options.has_head_norms) attention.key_norm = norm(tensors, options.key_norm, head);
    attention.state =
        builder_.add_state({.heads = groups, .key_width = head, .value_width = head, .window = options.window});
  } else if (const StateSpec& state = builder_.spec.states[attention.state];
             state.heads != groups || state.key_width != head) {
    settings.reject(kKvHeads, "differs between layers that share a cache");
  }
  attention.output = tensors.linear(options.output, width, queries);
  tensors.ignore({"rotary_emb.inv_freq"});
  return attention;
}

FeedForward Decoder::feed_forward(const TensorScope& scope, int hidden, const FeedForwardNames& names) const {
  if (hidden == 0) hidden = builder_.settings.size({"intermediate_size", "feed_forward_length"});
  return {.activation = activation,
          .gate = names.gate.transformers.empty() ? Linear{} : scope.linear(names.gate, hidden, width),
          .up = scope.linear(names.up, hidden, width),
          .down = scope.linear(names.down, width, hidden)};
}

FeedForward Decoder::routed_experts(const TensorScope& scope, std::string_view prefix, int experts, int hidden,
                                    const FeedForwardNames& names, int inputs) const {
  if (inputs == 0) inputs = width;
  const TensorScope tensors = scope.in({prefix});
  const auto bind = [&](Name numbered, Name stacked, int rows, int columns) {
    const std::string pattern = fmt::format("{{}}.{}", numbered.transformers);
    return tensors.linear(tensors.has(stacked) ? stacked : Name{pattern, stacked.gguf}, rows, columns,
                          {.slices = experts});
  };
  FeedForward network{.activation = activation};
  if (tensors.has({"gate_up_proj", "ffn_gate_up_exps.weight"})) {
    constexpr Name kFused{"gate_up_proj", "ffn_gate_up_exps"};
    network.gate = tensors.linear(kFused, hidden, inputs, {.stored_rows = 2 * hidden, .slices = experts});
    network.up = tensors.linear(kFused, hidden, inputs, {false, 2 * hidden, rows_from(hidden), false, experts});
  } else {
    if (!names.gate.transformers.empty())
      network.gate = bind(names.gate, {"gate_proj", "ffn_gate_exps"}, hidden, inputs);
    network.up = bind(names.up, {"up_proj", "ffn_up_exps"}, hidden, inputs);
  }
  network.down = bind(names.down, {"down_proj", "ffn_down_exps"}, inputs, hidden);
  return network;
}

void Decoder::add_layer(const TensorScope& scope, const decltype(Block::operation)& mixer,
                        const decltype(Block::operation)& network, Name second_norm) const {
  builder_.spec.layers.push_back(
      {{{norm(scope, {"input_layernorm", "attn_norm"}), mixer}, {norm(scope, second_norm), network}}});
}

void Decoder::add_plain_layer(int index, const AttentionOptions& options) const {
  const TensorScope scope = layer(index);
  const Attention mixer = attention(scope, options);
  add_layer(scope, mixer, feed_forward(scope));
}

}  // namespace plimsoll
