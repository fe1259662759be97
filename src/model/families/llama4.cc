// Llama 4, which can only be sized: attention within chunks in most layers, and experts beside a shared one.

#include <algorithm>

#include "model/families/decoder.h"
#include "model/families/registry.h"
#include "model/sizing/towers.h"

namespace plimsoll {
namespace {

constexpr std::string_view kLlama4Defaults = R"(
  "num_key_value_heads": 8, "head_dim": 128, "attention_chunk_size": 8192, "intermediate_size_mlp": 16384)";

/// It attends within chunks in the layers that rotate. Despite its name, `no_rope_layers` has a 1 for those.
bool is_chunked(const ModelConfig& config, const Decoder& decoder, int index) {
  if (const std::optional<std::string> kind = decoder.layer_kind(index)) {
    if (*kind != "chunked_attention" && *kind != "full_attention") refuse_layer_kind(config, *kind);
    return *kind == "chunked_attention";
  }
  const std::vector<int> rotates = config.counts({"no_rope_layers"});
  return index < std::ssize(rotates) ? rotates[index] != 0
                                     : (index + 1) % config.size({"no_rope_layer_interval"}, 4) != 0;
}

Operation llama4_network(const ModelConfig& config, const Decoder& decoder, int index) {
  const TensorScope scope = decoder.layer(index).in({"feed_forward."});
  const std::vector<int> listed = config.counts({"moe_layers"});
  const bool is_sparse = listed.empty() ? (index + 1) % config.size({"interleave_moe_layer_step"}, 1) == 0
                                        : std::ranges::count(listed, index) > 0;
  if (!is_sparse || !config_gives_experts(config, index))
    return decoder.feed_forward(scope, config.size({"intermediate_size_mlp"}), kExpertNames);
  const int hidden = config.size({"intermediate_size"});
  Experts experts = decoder.experts(scope, read_routing(config, {"num_local_experts"}), hidden);
  experts.shared = decoder.feed_forward(scope.in({"shared_expert."}), hidden, kExpertNames);
  return experts;
}

void describe_llama4(SpecBuilder& builder) {
  const ModelConfig& config = builder.config;
  const Decoder decoder(builder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const int chunk = is_chunked(config, decoder, i) ? config.count({"attention_chunk_size"}).value_or(0) : 0;
    const Attention attention = decoder.attention(decoder.layer(i), {.window = chunk});
    builder.spec.states[attention.state].chunked = chunk > 0;
    decoder.add_layer(decoder.layer(i), attention, llama4_network(config, decoder, i));
  }
}

Checked llama4_tower(const Tower& tower) {
  const Checked width = tower.size("hidden_size");
  const Checked hidden = tower.size("intermediate_size");
  return width * (tower.patch_values() + tower.patches() + 6) +
         encoder_layer(width, hidden) * tower.size("num_hidden_layers") + hidden * tower.size("projector_input_dim") +
         squared(tower.size("projector_output_dim")) + tower.size("vision_output_dim") * tower.text_width;
}

}  // namespace

std::vector<Family> llama4_families() {
  return {{.model_types = {"llama4_text"},
           .describe = describe_llama4,
           .defaults = kLlama4Defaults,
           .multimodal_type = "llama4",
           .tower_parameters = llama4_tower,
           .vllm = {"llama4_pythonic"}}};
}

}  // namespace plimsoll
