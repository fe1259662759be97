// Granite 4's hybrids, which can only be sized: Mamba-2 in most layers, and a shared network beside any experts.

#include "model/families/recurrent.h"
#include "model/families/registry.h"

namespace plimsoll {
namespace {

constexpr std::string_view kGraniteHybridDefaults = R"(
  "shared_intermediate_size": 1024, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4, "mamba_expand": 2,
  "mamba_conv_bias": true)";

Operation granite_mixer(const ModelConfig& config, const Decoder& decoder, int index) {
  const std::string kind = decoder.layer_kind(index).value_or("mamba");
  if (kind == "attention" || kind == "full_attention") return decoder.attention(decoder.layer(index), {});
  if (kind != "mamba" && kind != "linear_attention") refuse_layer_kind(config, kind);
  constexpr Name kMambaHeads{"mamba_n_heads"};
  constexpr Name kGroups{"mamba_n_groups"};
  const int heads = config.size(kMambaHeads);
  const int values = checked_width(config, {"mamba_expand"}, decoder.width, config.size({"mamba_expand"}));
  if (values % heads != 0) config.reject(kMambaHeads, "does not divide the recurrence's width");
  const Recurrence sizes{config.size(kGroups), heads, config.size({"mamba_d_state"}), values / heads};
  return mamba2(decoder, decoder.layer(index).in({"mamba."}),
                {sizes, config.size({"mamba_d_conv"}), kMambaHeads, kGroups, "mamba_proj_bias", "mamba_conv_bias"});
}

void describe_granite_hybrid(SpecBuilder& builder) {
  const ModelConfig& config = builder.config;
  const Decoder decoder(builder);
  for (int i = 0; i < decoder.layer_count; ++i) {
    const TensorScope layer = decoder.layer(i);
    const Operation mixer = granite_mixer(config, decoder, i);
    Experts experts;
    if (config_gives_experts(config, i)) {
      experts = decoder.experts(layer.in({"block_sparse_moe."}), read_routing(config, {"num_local_experts"}),
                                config.size({"intermediate_size"}));
    }
    experts.shared =
        decoder.feed_forward(layer.in({"shared_mlp."}), config.size({"shared_intermediate_size"}), kExpertNames);
    decoder.add_layer(layer, mixer, experts);
  }
}

}  // namespace

std::vector<Family> granite_hybrid_families() {
  return {{.model_types = {"granitemoehybrid"},
           .describe = describe_granite_hybrid,
           .defaults = kGraniteHybridDefaults,
           .vllm = {"granite4"}}};
}

}  // namespace plimsoll
