#include "model/sizing/towers.h"

#include <algorithm>

#include "model/sizing/checked.h"

namespace plimsoll::sizing {
namespace {

constexpr int kColours = 3;

Checked with_bias(Checked outputs, Checked inputs) { return outputs * (inputs + 1); }

/// Attention and a two-matrix network, with biases and two LayerNorms.
Checked encoder_layer(Checked width, Checked hidden) {
  return with_bias(width, width) * 4 + with_bias(hidden, width) + with_bias(width, hidden) + width * 4;
}

Checked squared(Checked side) { return side * side; }

struct Tower {
  Checked size(std::string_view key, std::optional<int> fallback = {}) const { return settings.size({key}, fallback); }
  Checked patch_values(int usual_side = 14) const { return squared(size("patch_size", usual_side)) * kColours; }
  Checked patches() const { return squared(size("image_size").value / size("patch_size").value); }

  const ModelConfig& settings;
  const ModelConfig& outermost;
  Checked text_width;
};

Checked gemma3_tower(const Tower& tower) {
  const Checked width = tower.size("hidden_size");
  return with_bias(width, tower.patch_values()) + tower.patches() * width +
         encoder_layer(width, tower.size("intermediate_size")) * tower.size("num_hidden_layers") + width * 3 +
         width * tower.text_width;
}

Checked gemma4_audio(const Tower& tower) {
  const Checked width = tower.size("hidden_size");
  const Checked outputs = tower.size("output_proj_dims");
  const std::vector<int> channels = tower.settings.counts({"subsampling_conv_channels"});
  if (channels.size() != 2) tower.settings.reject({"subsampling_conv_channels"}, "is not two sizes");
  const Checked first = channels[0];
  const Checked subsampling =
      first * 10 + (first * 9 + 1) * channels[1] + Checked(channels[0] / 4) * channels[1] * width;
  // Two networks of 8 squares each, attention of 5 and a convolution block of 3; then nine norms and the kernel.
  const Checked layer = squared(width) * 24 + width * (tower.size("conv_kernel_size") + 9) +
                        width.value / tower.size("num_attention_heads").value;
  return subsampling + layer * tower.size("num_hidden_layers") + with_bias(outputs, width) + outputs * tower.text_width;
}

Checked gemma4_towers(const Tower& tower) {
  const Checked width = tower.size("hidden_size");
  const Checked head = tower.size("head_dim");
  const Checked heads = tower.size("num_attention_heads") + tower.size("num_key_value_heads");
  const Checked layer = width * (heads * head * 2 + tower.size("intermediate_size") * 3 + 4) + head * 2;
  const Checked vision =
      layer * tower.size("num_hidden_layers") +
      width * (tower.patch_values(16) + tower.size("position_embedding_size") * 2 + tower.text_width);
  const std::optional<ModelConfig> audio = tower.outermost.section("audio_config");
  return audio ? vision + gemma4_audio({*audio, tower.outermost, tower.text_width}) : vision;
}

Checked kimi_tower(const Tower& tower) {
  const auto either = [&](std::string_view older, std::string_view key) {
    return tower.size(tower.settings.mentions({older}) ? older : key);
  };
  const Checked width = either("vt_hidden_size", "hidden_size");
  const Checked positions =
      either("init_pos_emb_height", "pos_emb_height") * either("init_pos_emb_width", "pos_emb_width");
  Checked merged = width;
  for (const int side : tower.settings.counts({"merge_kernel_size"})) merged = merged * side;
  return with_bias(width, tower.patch_values()) + (positions + 4) * width +
         encoder_layer(width, either("vt_intermediate_size", "intermediate_size")) *
             either("vt_num_hidden_layers", "num_hidden_layers") +
         with_bias(merged + tower.text_width, merged);
}

Checked llama4_tower(const Tower& tower) {
  const Checked width = tower.size("hidden_size");
  const Checked hidden = tower.size("intermediate_size");
  return width * (tower.patch_values() + tower.patches() + 6) +
         encoder_layer(width, hidden) * tower.size("num_hidden_layers") + hidden * tower.size("projector_input_dim") +
         squared(tower.size("projector_output_dim")) + tower.size("vision_output_dim") * tower.text_width;
}

Checked pixtral_tower(const Tower& tower) {
  const Checked width = tower.size("hidden_size");
  const Checked layer = width * (width * 4 + tower.size("intermediate_size") * 3 + 2);
  const Checked merger = squared(width * tower.outermost.size({"spatial_merge_size"}, 2));
  return width * (tower.patch_values() + 2) + layer * tower.size("num_hidden_layers") + merger +
         (width + tower.text_width) * tower.text_width;
}

Checked qwen_merged_width(const Tower& tower, Checked width) {
  return width * squared(tower.size("spatial_merge_size", 2));
}

Checked qwen_merger(const Tower& tower, Checked width) {
  const Checked merged = qwen_merged_width(tower, width);
  return with_bias(merged + tower.text_width, merged);
}

Checked qwen_patch_values(const Tower& tower, int usual_side) {
  return tower.patch_values(usual_side) * tower.size("temporal_patch_size", 2);
}

Checked qwen2_tower(const Tower& tower) {
  const Checked width = tower.size("embed_dim", 1280);
  return width * (qwen_patch_values(tower, 14) + 2) +
         encoder_layer(width, width * tower.size("mlp_ratio", 4)) * tower.size("depth", 32) + qwen_merger(tower, width);
}

Checked qwen25_tower(const Tower& tower) {
  const Checked width = tower.size("hidden_size");
  const Checked hidden = tower.size("intermediate_size", 3420);
  const Checked layer = with_bias(width * 4 + hidden * 2, width) + with_bias(width, hidden) + width * 2;
  return width * (qwen_patch_values(tower, 14) + 1) + layer * tower.size("depth", 32) + qwen_merger(tower, width);
}

Checked qwen3_tower(const Tower& tower) {
  const Checked width = tower.size("hidden_size");
  const Checked deep_merger = qwen_merger(tower, width) + qwen_merged_width(tower, width) * 2;
  return with_bias(width, qwen_patch_values(tower, 16)) + width * (tower.size("num_position_embeddings") + 2) +
         encoder_layer(width, tower.size("intermediate_size")) * tower.size("depth") + qwen_merger(tower, width) +
         deep_merger * tower.settings.counts({"deepstack_visual_indexes"}).size();
}

constexpr std::pair<std::string_view, Checked (*)(const Tower&)> kTowerKinds[] = {
    {"gemma3", gemma3_tower},    {"gemma4", gemma4_towers},     {"kimi_k25", kimi_tower},     {"llama4", llama4_tower},
    {"mistral3", pixtral_tower}, {"qwen2_vl", qwen2_tower},     {"qwen2_5_vl", qwen25_tower}, {"qwen3_vl", qwen3_tower},
    {"qwen3_5", qwen3_tower},    {"qwen3_vl_moe", qwen3_tower}, {"qwen3_5_moe", qwen3_tower}};

}  // namespace

std::optional<uint64_t> tower_parameters(const ModelConfig& outermost, int text_width) {
  const std::optional<ModelConfig> vision = outermost.section("vision_config");
  if (!vision) {
    const bool has_more =
        outermost.section("text_config") || outermost.section("thinker_config") || outermost.section("audio_config");
    return has_more ? std::nullopt : std::optional<uint64_t>(0);
  }
  const std::string type = outermost.text({"model_type"}).value_or("");
  const auto* kind = std::ranges::find_if(kTowerKinds, [&](const auto& each) { return each.first == type; });
  if (kind == std::end(kTowerKinds)) return {};
  try {
    return kind->second({*vision, outermost, Checked(text_width)}).value;
  } catch (const Error& error) {
    if (error.code() != "bad_setting") throw;
    return {};  // A size that is left to its default costs the towers' count, not the text model's.
  }
}

}  // namespace plimsoll::sizing
