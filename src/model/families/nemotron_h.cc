// Nemotron-H and Nemotron 3. A layer is one block: Mamba-2, attention without positions, a dense network or experts.

#include "model/families/decoder.h"
#include "model/families/families.h"
#include "model/families/recurrent.h"

namespace plimsoll {
namespace {

// The kinds of layer, as hybrid_override_pattern spells them.
constexpr char kMamba = 'M';
constexpr char kAttention = '*';
constexpr char kDense = '-';
constexpr char kExperts = 'E';

constexpr Name kDenseWidth{"intermediate_size", "feed_forward_length"};
constexpr FeedForwardNames kDenseNames{{""}, {"up_proj", "ffn_up"}, {"down_proj", "ffn_down"}};

char kind_named(const ModelConfig& settings, const std::string& name) {
  if (name == "linear_attention" || name == "mamba") return kMamba;
  if (name == "full_attention" || name == "attention") return kAttention;
  if (name == "mlp") return kDense;
  if (name == "moe") return kExperts;
  refuse_layer_kind(settings, name);
}

std::string pattern_in_config(const ModelConfig& settings) {
  std::string pattern;
  for (const std::string& name : settings.texts({"layers_block_type"})) pattern += kind_named(settings, name);
  if (pattern.empty()) pattern = settings.text({"hybrid_override_pattern"}).value_or("");
  if (pattern.empty() || pattern.size() > ModelConfig::kLargestCount) {
    settings.reject({"hybrid_override_pattern"}, "is missing or too long");
  }
  return pattern;
}

/// GGUF tells the kinds apart by which sizes are 0.
std::string pattern_in_gguf(const ModelConfig& settings, const Decoder& decoder) {
  const std::vector<int> widths = settings.counts(kDenseWidth);
  if (std::ssize(widths) < decoder.layer_count) settings.reject(kDenseWidth, "does not list every layer");
  const char network = settings.count({"", "expert_count"}).value_or(0) > 0 ? kExperts : kDense;
  std::string pattern;
  for (int i = 0; i < decoder.layer_count; ++i) {
    const char mixer = decoder.kv_heads_at(i) > 0 ? kAttention : kMamba;
    pattern += widths[i] > 0 ? network : mixer;
  }
  return pattern;
}

/// Some configs have these settings under older names, which win.
Name either(const ModelConfig& settings, std::string_view older, Name name) {
  return {settings.mentions({older}) ? older : name.transformers, name.gguf};
}

void read_step_limits(const ModelConfig& settings, StateSpace& mamba) {
  const Name name = either(settings, "mamba_dt_limit", {"time_step_limit"});
  const std::vector<float> limits = settings.numbers(name);
  if (limits.empty()) return;
  if (limits.size() != 2 || !(limits[0] <= limits[1])) settings.reject(name, "is not a range");
  mamba.least_step = limits[0];
  mamba.largest_step = limits[1];
}

StateSpace state_space(SpecBuilder& builder, const Decoder& decoder, const TensorScope& tensors) {
  const ModelConfig& settings = builder.settings;
  if (read_activation(settings, {"mamba_hidden_act"}, Activation::kSilu) != Activation::kSilu) {
    settings.refuse("unsupported_activation", "Mamba-2 with an activation other than SiLU");
  }
  constexpr Name kMambaHeads{"mamba_num_heads", "ssm.time_step_rank"};
  const Name groups = either(settings, "mamba_n_groups", {"n_groups", "ssm.group_count"});
  StateSpace mamba;
  Recurrence& recurrence = mamba.recurrence;
  recurrence.key_heads = settings.size(groups);
  const int heads = recurrence.value_heads = settings.size(kMambaHeads);
  recurrence.key_width = settings.size({"ssm_state_size", "ssm.state_size"});
  recurrence.value_width = read_value_width(settings, "mamba_head_dim", heads);
  const int values = checked_width(settings, kMambaHeads, heads, recurrence.value_width);
  const int mixed = values + 2 * checked_width(settings, groups, recurrence.key_heads, recurrence.key_width);
  builder.add_state_for(recurrence);

  const auto input_part = [&](int first, int rows) {
    return tensors.linear({"in_proj", "ssm_in"}, rows, decoder.width,
                          {false, values + mixed + heads, rows_from(first)});
  };
  mamba.gate = input_part(0, values);
  mamba.mixed = input_part(values, mixed);
  recurrence.step = input_part(values + mixed, heads);
  bind_decay(settings, tensors, recurrence);
  read_step_limits(settings, mamba);
  const int taps = settings.size(either(settings, "mamba_d_conv", {"conv_kernel", "ssm.conv_kernel"}));
  mamba.convolution = tensors.convolution({"conv1d", "ssm_conv1d"}, mixed, taps);
  mamba.skip = tensors.vector({"D", "ssm_d"}, heads);
  mamba.norm = decoder.norm(tensors, {"norm", "ssm_norm"}, values);
  mamba.norm.group = values / recurrence.key_heads;
  mamba.output = tensors.linear({"out_proj", "ssm_out"}, decoder.width, values);
  return mamba;
}

Routing routing_of(const ModelConfig& settings, const TensorScope& tensors) {
  if (settings.mentions({"block_configs"}) || !settings.counts({"", "expert_used_count"}).empty()) {
    settings.refuse("unsupported_architecture", "experts whose sizes differ from layer to layer");
  }
  Routing routing = read_routing(settings, {"n_routed_experts", "expert_count"});
  read_expert_groups(settings, routing);
  routing.score = Routing::Score::kSigmoid;
  routing.choice_bias =
      tensors.vector({"gate.e_score_correction_bias", "exp_probs_b.bias"}, routing.experts, {.is_parameter = false});
  routing.normalize = settings.flag({"norm_topk_prob", "expert_weights_norm"}).value_or(!settings.is_gguf());
  routing.epsilon = 1e-20F;
  routing.scale = static_cast<float>(settings.positive({"routed_scaling_factor", "expert_weights_scale"}, 1));
  return routing;
}

Experts experts_of(const ModelConfig& settings, const Decoder& decoder, const TensorScope& tensors) {
  Experts experts{.routing = routing_of(settings, tensors)};
  const int count = experts.routing.experts;
  experts.router = tensors.linear({"gate", "ffn_gate_inp"}, count, decoder.width);
  const int latent = settings.count({"moe_latent_size", "moe_latent_size"}).value_or(0);
  if (latent > 0) {
    experts.latent_down = tensors.linear({"fc1_latent_proj", "ffn_latent_down"}, latent, decoder.width);
    experts.latent_up = tensors.linear({"fc2_latent_proj", "ffn_latent_up"}, decoder.width, latent);
  }
  const int hidden = settings.size({"moe_intermediate_size", "expert_feed_forward_length"});
  experts.routed = decoder.routed_experts(tensors, "experts.", count, hidden, kDenseNames, latent);
  const int shared = settings.size({"moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length"});
  experts.shared = decoder.feed_forward(tensors.in({"shared_experts."}), shared,
                                        {{""}, {"up_proj", "ffn_up_shexp"}, {"down_proj", "ffn_down_shexp"}});
  return experts;
}

decltype(Block::operation) operation_of(SpecBuilder& builder, const Decoder& decoder, int index, char kind) {
  const ModelConfig& settings = builder.settings;
  const TensorScope tensors = decoder.layer(index).in({"mixer."});
  switch (kind) {
    case kMamba: return state_space(builder, decoder, tensors);
    case kAttention:
      return decoder.attention(tensors, {.rotates = false, .kv_heads = decoder.kv_heads_at(index), .prefix = {""}});
    case kDense:
      return decoder.feed_forward(tensors, settings.is_gguf() ? settings.counts(kDenseWidth)[index] : 0, kDenseNames);
    case kExperts: return experts_of(settings, decoder, tensors);
    default: refuse_layer_kind(settings, {&kind, 1});
  }
}

}  // namespace

void describe_nemotron_h(SpecBuilder& builder) {
  const ModelConfig& settings = builder.settings;
  DecoderOptions options{.default_head_width = settings.size({"attention_head_dim"}, 128),
                         .final_norm = {"norm_f", "output_norm"},
                         .embedding = {"embeddings.weight", "token_embd.weight"},
                         .epsilon = {"layer_norm_epsilon", "attention.layer_norm_rms_epsilon"},
                         .default_epsilon = settings.positive({"", "attention.layer_norm_epsilon"}, 1e-5)};
  std::string pattern;
  if (!settings.is_gguf()) {
    pattern = pattern_in_config(settings);
    options.layer_count = static_cast<int>(pattern.size());
  }
  Decoder decoder(builder, options);
  if (settings.is_gguf()) pattern = pattern_in_gguf(settings, decoder);
  decoder.activation = read_activation(settings, {"mlp_hidden_act"}, Activation::kSquaredRelu);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const Norm norm = decoder.norm(decoder.layer(i), {"norm", "attn_norm"});
    builder.spec.layers.push_back({{{norm, operation_of(builder, decoder, i, pattern[i])}}});
  }
}

}  // namespace plimsoll
