// Granite 3: Llama, with constant factors on the embedding, the scores, each block's result and the logits.

#include "model/families/decoder.h"
#include "model/families/families.h"

namespace plimsoll {

void describe_granite(SpecBuilder& builder) {
  const ModelConfig& settings = builder.settings;
  if (settings.count({"", "expert_count"}).value_or(0) > 0)
    settings.refuse("unsupported_architecture", "Granite's experts");
  const auto factor = [&](Name name, float gguf_default = 1) {
    if (settings.is_gguf() && settings.number(name).value_or(0) == 0) return gguf_default;
    return static_cast<float>(settings.positive(name, 1));
  };
  const Decoder decoder(builder);
  ModelSpec& spec = builder.spec;
  spec.embedding_scale = factor({"embedding_multiplier", "embedding_scale"});
  spec.logit_scale = 1 / factor({"logits_scaling", "logit_scale"});
  // llama.cpp lends this key the meaning "has positions".
  const bool rotates = settings.flag({"", "rope.scaling.finetuned"}).value_or(true);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope layer = decoder.layer(i);
    Attention attention = decoder.attention(layer, {.gguf_interleaves_pairs = true, .rotates = rotates});
    attention.scale = factor({"attention_multiplier", "attention.scale"}, attention.scale);
    decoder.add_layer(layer, attention, decoder.feed_forward(layer));
    for (Block& block : spec.layers.back().blocks)
      block.output_scale = factor({"residual_multiplier", "residual_scale"});
  }
}

}  // namespace plimsoll
