// The model types whose config.json we understand. Defaults are those of transformers 5.17's config classes.

#include <algorithm>

#include "model/sizing/outline_layers.h"
#include "model/sizing/storage_rules.h"

namespace plimsoll::sizing {
namespace {

using enum Traits::HeadNorms;
using enum Traits::Slides;

struct ConfigFamily {
  std::string_view model_types;  ///< Each between spaces.
  void (*add_layers)(Outline&);
  Traits traits;
  std::string_view defaults;  ///< Members of a JSON object.
};

constexpr Traits::Bias kQkv = Traits::Bias::kQueryKeyValue;
constexpr Traits::Bias kNoBias = Traits::Bias::kNone;
constexpr std::string_view kQwenHybrid =
    R"("head_dim":256, "full_attention_interval":4, "linear_conv_kernel_dim":4, "linear_key_head_dim":128,
       "linear_value_head_dim":128, "linear_num_key_heads":16, "linear_num_value_heads":32)";

constexpr ConfigFamily kConfigFamilies[] = {
    {" llama granite ", outline_ordinary, {}, ""},
    {" granitemoe ", outline_ordinary, {.experts = true}, ""},
    {" granitemoehybrid ",
     outline_granite_hybrid,
     {.experts = true},
     R"("shared_intermediate_size":1024, "mamba_n_groups":1, "mamba_d_state":256, "mamba_d_conv":4, "mamba_expand":2,
        "mamba_conv_bias":true)"},
    {" smollm3 ", outline_ordinary, {}, R"("num_key_value_heads":4, "tie_word_embeddings":true)"},
    {" mistral ministral ",
     outline_ordinary,
     {.bias = kNoBias, .slides = kAlways},
     R"("num_key_value_heads":8, "sliding_window":4096)"},
    {" ministral3 ",
     outline_ordinary,
     {.bias = kNoBias, .slides = kAlways},
     R"("num_key_value_heads":8, "head_dim":128)"},
    {" mixtral ",
     outline_ordinary,
     {.bias = kNoBias, .slides = kAlways, .experts = true},
     R"("num_key_value_heads":8)"},
    {" phi3 ", outline_ordinary, {.bias = kNoBias, .slides = kAlways, .fused_qkv = true}, ""},
    {" phimoe ",
     outline_ordinary,
     {.slides = kAlways, .norm_biases = true, .experts = true},
     R"("num_key_value_heads":8)"},
    {" qwen2 qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text qwen2_5_omni_text ",
     outline_ordinary,
     {.bias = kQkv, .slides = kLate},
     R"("attention_bias":true, "use_sliding_window":false, "sliding_window":4096, "max_window_layers":28)"},
    {" qwen2_moe ", outline_ordinary, {.bias = kQkv, .experts = true}, R"("attention_bias":true)"},
    {" qwen3 qwen3_vl_text ",
     outline_ordinary,
     {.head_norms = kShared, .slides = kLate},
     R"("head_dim":128, "use_sliding_window":false, "sliding_window":4096, "max_window_layers":28)"},
    {" qwen3_moe qwen3_vl_moe_text qwen3_omni_moe_text ",
     outline_ordinary,
     {.head_norms = kShared, .slides = kAlways, .experts = true},
     R"("num_key_value_heads":4, "use_sliding_window":false, "sliding_window":4096)"},
    {" qwen3_5_text ", outline_qwen_hybrid, {.head_norms = kShared, .gated_query = true}, kQwenHybrid},
    {" qwen3_next qwen3_5_moe_text ",
     outline_qwen_hybrid,
     {.head_norms = kShared, .experts = true, .gated_query = true},
     kQwenHybrid},
    {" gemma ", outline_ordinary, {}, R"("num_key_value_heads":16, "head_dim":256, "tie_word_embeddings":true)"},
    {" gemma2 ",
     outline_ordinary,
     {.slides = kPeriodic, .norms = 4},
     R"("num_key_value_heads":4, "head_dim":256, "tie_word_embeddings":true, "sliding_window":4096,
        "sliding_window_pattern":2)"},
    {" gemma3_text ",
     outline_ordinary,
     {.head_norms = kShared, .slides = kPeriodic, .norms = 4},
     R"("num_key_value_heads":4, "head_dim":256, "tie_word_embeddings":true, "sliding_window":4096,
        "sliding_window_pattern":6)"},
    {" gemma4_text ",
     outline_gemma4,
     {.head_norms = kShared, .slides = kPeriodic},
     R"("num_key_value_heads":4, "head_dim":256, "global_head_dim":512, "tie_word_embeddings":true,
        "sliding_window":512, "sliding_window_pattern":6, "hidden_size_per_layer_input":256,
        "vocab_size_per_layer_input":262144)"},
    {" gemma4_unified_text ",
     outline_gemma4,
     {.head_norms = kShared, .slides = kPeriodic},
     R"("num_key_value_heads":4, "head_dim":256, "global_head_dim":512, "tie_word_embeddings":true,
        "sliding_window":1024, "sliding_window_pattern":6)"},
    {" llama4_text ",
     outline_llama4,
     {.experts = true},
     R"("num_key_value_heads":8, "head_dim":128, "attention_chunk_size":8192, "no_rope_layer_interval":4,
        "intermediate_size_mlp":16384, "n_shared_experts":1)"},
    {" gpt_oss ",
     outline_gpt_oss,
     {.slides = kPeriodic, .experts = true},
     R"("num_key_value_heads":8, "head_dim":64, "attention_bias":true, "mlp_bias":true, "sliding_window":128,
        "sliding_window_pattern":2)"},
    {" glm4 ",
     outline_ordinary,
     {.bias = kQkv, .norms = 4},
     R"("num_key_value_heads":2, "head_dim":128, "attention_bias":true)"},
    {" glm4_moe ",
     outline_ordinary,
     {.bias = kQkv, .head_norms = kShared, .experts = true},
     R"("num_key_value_heads":8, "use_qk_norm":false, "n_shared_experts":1, "first_k_dense_replace":1)"},
    {" minimax_m2 ",
     outline_ordinary,
     {.bias = kNoBias, .head_norms = kPerHead, .experts = true},
     R"("num_key_value_heads":8, "head_dim":128)"},
    {" olmo2 ", outline_ordinary, {.head_norms = kPerHead}, ""},
    {" olmo3 ",
     outline_ordinary,
     {.head_norms = kPerHead, .slides = kPeriodic},
     R"("sliding_window":4096, "sliding_window_pattern":4)"},
    {" olmoe ", outline_ordinary, {.head_norms = kPerHead, .experts = true}, ""},
    {" seed_oss ",
     outline_ordinary,
     {.bias = kQkv},
     R"("num_key_value_heads":8, "head_dim":128, "attention_bias":true)"},
    {" hunyuan_v1_dense ", outline_ordinary, {.head_norms = kShared}, ""},
    {" exaone4 ",
     outline_ordinary,
     {.bias = kNoBias, .head_norms = kShared, .slides = kPeriodic},
     R"("num_key_value_heads":32, "sliding_window":4096, "sliding_window_pattern":4)"},
    {" cohere ",
     outline_ordinary,
     {.head_norms = kPerHead, .norms = 1},
     R"("tie_word_embeddings":true, "use_qk_norm":false)"},
    {" cohere2 ",
     outline_ordinary,
     {.slides = kPeriodic, .norms = 1},
     R"("tie_word_embeddings":true, "sliding_window":4096, "sliding_window_pattern":4)"},
    {" deepseek_v2 ", outline_deepseek, {.experts = true}, R"("q_lora_rank":1536, "n_shared_experts":2)"},
    {" deepseek_v3 deepseek_v32 kimi_k2 glm_moe_dsa ",
     outline_deepseek,
     {.experts = true},
     R"("q_lora_rank":1536, "n_shared_experts":1, "first_k_dense_replace":3)"},
    {" glm4_moe_lite ",
     outline_deepseek,
     {.experts = true},
     R"("q_lora_rank":768, "n_shared_experts":1, "first_k_dense_replace":1)"},
    {" deepseek_v4 ", outline_deepseek4, {.experts = true}, R"("n_shared_experts":1)"},
    {" lfm2 ",
     outline_lfm2,
     {.bias = kNoBias, .head_norms = kShared},
     R"("num_key_value_heads":8, "tie_word_embeddings":true, "conv_L_cache":3, "block_multiple_of":256,
        "block_ffn_dim_multiplier":1.0, "block_auto_adjust_ff_dim":true)"},
    {" lfm2_moe ",
     outline_lfm2,
     {.bias = kNoBias, .head_norms = kShared, .experts = true},
     R"("num_key_value_heads":8, "tie_word_embeddings":true, "conv_L_cache":3, "num_dense_layers":2)"},
    {" nemotron_h ", outline_nemotron_h, {}, R"("num_key_value_heads":8, "head_dim":128, "use_conv_bias":true)"},
    {" nemotron-nas ", outline_nemotron_nas, {}, ""},
    {" falcon ",
     outline_falcon,
     {.norm_biases = true},
     R"("tie_word_embeddings":true, "multi_query":true, "parallel_attn":true, "max_position_embeddings":2048)"},
    {" gpt2 ", outline_gpt2, {.norm_biases = true}, R"("tie_word_embeddings":true, "max_position_embeddings":1024)"},
};

/// A nested config is often saved without whatever equals its class's defaults, even these sizes. At the top of a
/// file they are always written, so one that is missing there is damage.
struct DefaultSizes {
  std::string_view model_type;
  int vocabulary, width, hidden, layers, heads, context;
};

constexpr DefaultSizes kDefaultSizes[] = {
    {"llama", 32000, 4096, 11008, 32, 32, 2048},        {"mistral", 32000, 4096, 14336, 32, 32, 131072},
    {"qwen2", 151936, 4096, 22016, 32, 32, 32768},      {"qwen3", 151936, 4096, 22016, 32, 32, 32768},
    {"gemma", 256000, 3072, 24576, 28, 16, 8192},       {"gemma2", 256000, 2304, 9216, 26, 8, 8192},
    {"gemma3_text", 262208, 2304, 9216, 26, 8, 131072}, {"gemma4_text", 262144, 2304, 9216, 30, 8, 131072}};

const ConfigFamily* find_config_family(const std::string& type) {
  if (type.find(' ') != std::string::npos) return nullptr;
  const auto* found = std::ranges::find_if(kConfigFamilies, [word = " " + type + " "](const ConfigFamily& family) {
    return family.model_types.find(word) != std::string_view::npos;
  });
  return found == std::end(kConfigFamilies) ? nullptr : found;
}

std::string defaults_of(const ConfigFamily& family, const std::string& type, bool is_nested) {
  const auto* sizes = std::ranges::find(kDefaultSizes, type, &DefaultSizes::model_type);
  if (!is_nested || sizes == std::end(kDefaultSizes)) return fmt::format("{{{}}}", family.defaults);
  return fmt::format(R"({{"vocab_size":{}, "hidden_size":{}, "intermediate_size":{}, "num_hidden_layers":{},
                          "num_attention_heads":{}, "max_position_embeddings":{}{}{}}})",
                     sizes->vocabulary, sizes->width, sizes->hidden, sizes->layers, sizes->heads, sizes->context,
                     family.defaults.empty() ? "" : ",", family.defaults);
}

}  // namespace

Outline outline_of(const Checkpoint& checkpoint) {
  ModelConfig settings(checkpoint);
  std::string type = settings.model_type();
  if (const std::optional<ModelConfig> unnamed = settings.section("text_config");
      unnamed && find_config_family(type + "_text") != nullptr) {
    settings = *unnamed;
    type += "_text";
  }
  const ConfigFamily* family = find_config_family(type);
  if (family == nullptr) {
    fail_not_understood(settings, "unsupported_architecture", fmt::format("the architecture \"{}\"", printable(type)));
  }
  settings.fall_back_on(defaults_of(*family, type, settings.is_nested()));
  Outline outline(settings, family->traits);
  outline.model.architecture = type;
  family->add_layers(outline);
  outline.add_ends();
  return outline;
}

}  // namespace plimsoll::sizing
