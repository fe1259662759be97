// Llama 1 to 3, SmolLM2 and Mistral.

#include "model/families/decoder.h"
#include "model/families/families.h"

namespace plimsoll {

void describe_llama(SpecBuilder& builder) {
  const Settings& settings = builder.settings;
  if (settings.count({"", "expert_count"}).value_or(0) > 0) settings.refuse("unsupported_architecture", "experts");
  constexpr Name kWindow{"sliding_window", "attention.sliding_window"};
  const bool is_mistral = settings.model_type() == "mistral";
  int window = 0;
  if (is_mistral || settings.is_gguf()) window = settings.count(kWindow).value_or(0);
  if (is_mistral && !settings.mentions(kWindow)) window = 4096;  // transformers' default; null means no window.

  const Decoder decoder(builder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    decoder.add_plain_layer(i, {.window = window, .gguf_interleaves_pairs = true});
  }
}

}  // namespace plimsoll
