// GLM-4.5 and 4.6: DeepSeek-V3's experts, after ordinary attention that rotates half of each head.

#include "model/families/deepseek_network.h"
#include "model/families/registry.h"
#include "model/rope.h"

namespace plimsoll {
namespace {

void describe_glm4_moe(SpecBuilder& builder) {
  const ModelConfig& config = builder.config;
  const Decoder decoder(builder,
                        {.default_epsilon = 1e-5, .attention_bias = DecoderOptions::AttentionBias::kQueryKeyValue});
  const Rope rope = read_rope(config, decoder.head_width, "full_attention", 10000, {.rotated_share = 0.5});
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope layer = decoder.layer(i);
    const bool has_norms = config.flag({"use_qk_norm"}).value_or(layer.has({"", "attn_q_norm.weight"}));
    const Attention attention = decoder.attention(layer, {.has_head_norms = has_norms, .rope = rope});
    decoder.add_layer(layer, attention, deepseek_network(config, decoder, i, 1),
                      {"post_attention_layernorm", "post_attention_norm"});
  }
}

}  // namespace

std::vector<Family> glm4_moe_families() {
  return {{.name = "glm4-moe",
           .model_types = {"glm4_moe"},
           .gguf_architectures = {"glm4moe"},
           .describe = describe_glm4_moe,
           .defaults = R"("num_key_value_heads": 8, "first_k_dense_replace": 1)",
           .runs_draft_layer = true,
           .vllm = {"glm45", "glm45"}}};
}

}  // namespace plimsoll
