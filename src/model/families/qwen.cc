// Qwen2 and 2.5 add biases to Llama's Q, K and V. Qwen3 drops them, and normalises each head of Q and K.

#include "model/families/decoder.h"
#include "model/families/families.h"

namespace plimsoll {
namespace {

int window_of_layer(const Settings& settings, const Decoder& decoder, int index) {
  if (!settings.flag({"use_sliding_window"}).value_or(false)) return 0;
  const std::optional<std::string> kind = decoder.layer_kind(index);
  const bool slides = kind ? *kind == "sliding_attention" : index >= settings.count({"max_window_layers"}).value_or(28);
  return slides ? settings.count({"sliding_window"}).value_or(settings.mentions({"sliding_window"}) ? 0 : 4096) : 0;
}

}  // namespace

void describe_qwen2(SpecBuilder& builder) {
  const Decoder decoder(builder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    decoder.add_plain_layer(i, {.window = window_of_layer(builder.settings, decoder, i), .needs_qkv_bias = true});
  }
}

void describe_qwen3(SpecBuilder& builder) {
  const Decoder decoder(builder, builder.settings.is_gguf() ? 0 : 128);
  for (int i = 0; i < decoder.layer_count; ++i) {
    decoder.add_plain_layer(i, {.window = window_of_layer(builder.settings, decoder, i), .has_head_norms = true});
  }
}

}  // namespace plimsoll
