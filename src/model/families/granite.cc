// Granite 3: Llama, with constant factors on the embedding, the scores, each block's result and the logits.

#include "model/families/decoder.h"
#include "model/families/registry.h"

namespace plimsoll {
namespace {

void describe_granite(SpecBuilder& builder) {
  const ModelConfig& config = builder.config;
  if (config.count({"", "expert_count"}).value_or(0) > 0)
    config.refuse("unsupported_architecture", "Granite's experts");
  const auto factor = [&](Name name, float gguf_default = 1) {
    if (config.is_gguf() && config.number(name).value_or(0) == 0) return gguf_default;
    return static_cast<float>(config.positive(name, 1));
  };
  const Decoder decoder(builder);
  ModelSpec& spec = builder.spec;
  spec.embedding_scale = factor({"embedding_multiplier", "embedding_scale"});
  spec.logit_scale = 1 / factor({"logits_scaling", "logit_scale"});
  // llama.cpp lends this key the meaning "has positions".
  const bool rotates = config.flag({"", "rope.scaling.finetuned"}).value_or(true);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope layer = decoder.layer(i);
    Attention attention = decoder.attention(layer, {.gguf_interleaves_pairs = true, .rotates = rotates});
    attention.scale = factor({"attention_multiplier", "attention.scale"}, attention.scale);
    decoder.add_layer(layer, attention, decoder.feed_forward(layer));
    for (Block& block : spec.layers.back().blocks)
      block.output_scale = factor({"residual_multiplier", "residual_scale"});
  }
}

}  // namespace

std::vector<Family> granite_families() {
  return {{.name = "granite",
           .model_types = {"granite"},
           .gguf_architectures = {"granite"},
           .describe = describe_granite,
           .vllm = {"granite"}}};
}

}  // namespace plimsoll
