// GLM-4.5 and 4.6: DeepSeek-V3's experts, after ordinary attention that rotates half of each head.

#include "model/families/deepseek_network.h"
#include "model/families/families.h"
#include "model/rope.h"

namespace plimsoll {

void describe_glm4_moe(SpecBuilder& builder) {
  const ModelConfig& settings = builder.settings;
  const Decoder decoder(builder, {.default_epsilon = 1e-5});
  const Rope rope = read_rope(settings, decoder.head_width, "full_attention", 10000, {.rotated_share = 0.5});
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope layer = decoder.layer(i);
    const bool has_norms = settings.flag({"use_qk_norm"}).value_or(layer.has({"", "attn_q_norm.weight"}));
    const Attention attention = decoder.attention(layer, {.has_head_norms = has_norms, .rope = rope});
    decoder.add_layer(layer, attention, deepseek_network(settings, decoder, layer, 1),
                      {"post_attention_layernorm", "post_attention_norm"});
  }
}

}  // namespace plimsoll
