// The differences are those between Ollama's convert/ and llama.cpp's converter, checked against what Ollama itself
// does to load its blobs (llama/compat at fb30760, and model/models before that). In the families below, the weights'
// values are llama.cpp's: Q and K are permuted, norms folded and value heads ordered alike.

#include "hub/ollama_gguf.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "base/fail.h"
#include "base/strings.h"

namespace plimsoll {
namespace {

/// A header under translation. Keys are given without the architecture before them.
class GgufHeaderEditor {
 public:
  explicit GgufHeaderEditor(Checkpoint& checkpoint)
      : metadata(checkpoint.metadata),
        checkpoint_(checkpoint),
        architecture_(metadata.string("general.architecture").value_or("")) {}

  const std::string& architecture() const { return architecture_; }
  std::string key(std::string_view name) const { return fmt::format("{}.{}", architecture_, name); }
  bool has(std::string_view name) const { return metadata.contains(key(name)); }
  int64_t integer(std::string_view name) const { return metadata.integer(key(name)).value_or(0); }
  void set(std::string_view name, int64_t value) { metadata.set(key(name), value); }

  template <class Value>
  void assume(std::string_view name, const Value& value) {
    if (!has(name)) metadata.set(key(name), value);
  }

  void rename_key(std::string_view from, std::string_view to) { metadata.replace_prefix(key(from), key(to)); }

  void rename_architecture(std::string_view to) {
    metadata.replace_prefix(key(""), fmt::format("{}.", to));
    metadata.set("general.architecture", architecture_ = to);
  }

  bool has_tensor(std::string_view name) const { return checkpoint_.tensors.find(name) != nullptr; }

  /// The first of the text model's. Empty if there is none.
  std::string name_ending(std::string_view end) const {
    for (const TensorInfo& tensor : checkpoint_.tensors.all()) {
      if (is_text(tensor.name) && tensor.name.ends_with(end)) return tensor.name;
    }
    return {};
  }

  bool has_tensor_ending(std::string_view end) const { return !name_ending(end).empty(); }

  /// llama.cpp's converter saves towers apart, and gives draft layers numbers among the others.
  bool has_bundled_tensors() const {
    return !std::ranges::all_of(checkpoint_.tensors.all(), is_text, &TensorInfo::name);
  }

  /// Of one matrix in the tensor; 0 if there is none.
  int64_t rows_of(std::string_view name) const {
    const TensorInfo* tensor = checkpoint_.tensors.find(name);
    return tensor == nullptr || tensor->shape.size() < 2 ? 0 : static_cast<int64_t>(tensor->shape.end()[-2]);
  }

  void rename_endings(std::string_view from, std::string_view to) {
    rename_tensors([&](std::string& name) {
      if (is_text(name) && name.ends_with(from)) name.replace(name.size() - from.size(), from.size(), to);
    });
  }

  void rename_starts(std::string_view from, std::string_view to) {
    rename_tensors([&](std::string& name) {
      if (name.starts_with(from)) name.replace(0, from.size(), to);
    });
  }

  bool lacks_pre_tokenizer() const {
    const std::string name = metadata.string("tokenizer.ggml.pre").value_or("");
    return name.empty() || name == "default";
  }

  void set_pre_tokenizer(const std::string& name) { metadata.set("tokenizer.ggml.pre", name); }

  [[noreturn]] void refuse(std::string_view what) const {
    fail(ErrorKind::kBadModel, "unsupported_ollama_layout",
         "{} is Ollama's {} with {}, which Plimsoll does not translate; use a GGUF file of this model from the hub",
         checkpoint_.path, architecture_, what);
  }

  GgufMetadata& metadata;

 private:
  void rename_tensors(const std::function<void(std::string&)>& rename) {
    TensorCatalog renamed;
    for (TensorInfo tensor : checkpoint_.tensors.all()) {
      rename(tensor.name);
      renamed.add(std::move(tensor));
    }
    checkpoint_.tensors = std::move(renamed);
  }

  static bool is_text(std::string_view name) {
    constexpr std::string_view kBundled[] = {"v.", "a.", "mm.", "mtp.", "model.vision_tower."};
    return std::ranges::none_of(kBundled, [&](std::string_view start) { return name.starts_with(start); });
  }

  Checkpoint& checkpoint_;
  std::string architecture_;
};

// Each of these returns whether it found the dialect.

bool translate_harmony_model(GgufHeaderEditor& header) {
  if (header.has_tensor_ending(".attn_qkv.weight") || header.has_tensor_ending(".ffn_gate_up_exps.weight")) {
    header.refuse("the joined projections of its first release");
  }
  if (header.integer("rope.scaling.original_context_length") <= 0) header.refuse("no original context length");
  header.assume("expert_feed_forward_length", header.rows_of("blk.0.ffn_gate_exps.weight"));
  header.assume("rope.scaling.type", std::string("yarn"));
  if (header.lacks_pre_tokenizer()) header.set_pre_tokenizer("gpt-4o");
  if (!header.metadata.contains(kChatTemplateKey)) {  // The blob was named by its path.
    header.metadata.set(kChatTemplateKey, fallback_template(header.metadata, "", ""));
  }
  header.rename_endings(".attn_out.weight", ".attn_output.weight");
  header.rename_endings(".attn_out.bias", ".attn_output.bias");
  header.rename_endings(".attn_sinks", ".attn_sinks.weight");
  header.rename_endings(".ffn_norm.weight", ".post_attention_norm.weight");
  return true;
}

bool translate_gemma3(GgufHeaderEditor& header) {
  if (!header.has("rope.local.freq_base") && !header.has("mm.tokens_per_image") && !header.has_bundled_tensors() &&
      !header.metadata.contains("tokenizer.ggml.add_padding_token") && header.has("attention.layer_norm_rms_epsilon")) {
    return false;
  }
  if (header.has("rope.scaling.beta_fast")) header.refuse("its own form of YaRN");
  header.rename_key("rope.global.freq_base", "rope.freq_base");
  header.rename_key("rope.local.freq_base", "rope.freq_base_swa");
  header.assume("rope.freq_base", 1e6);
  header.assume("rope.freq_base_swa", 1e4);
  header.assume("attention.layer_norm_rms_epsilon", 1e-6);
  // The blobs of the 4B, 12B and 27B leave out their scaling, and the 1B's has Gemma 2's cap on the logits.
  const int64_t layers = header.integer("block_count");
  const bool slides = header.integer("attention.sliding_window") < header.integer("context_length");
  if (slides && (layers == 34 || layers == 48 || layers == 62)) {
    header.assume("rope.scaling.type", std::string("linear"));
    header.assume("rope.scaling.factor", 8.0);
  }
  if (slides && layers == 26) header.metadata.erase(header.key("final_logit_softcapping"));
  if (!header.metadata.contains("tokenizer.ggml.add_space_prefix")) {
    header.metadata.set("tokenizer.ggml.add_space_prefix", false);
  }
  return true;
}

/// Ollama calls a tokenizer that goes by merges "llama", where llama.cpp names it after the architecture.
bool translate_merging_sentencepiece(GgufHeaderEditor& header) {
  const bool is_misnamed =
      header.metadata.string("tokenizer.ggml.model") == "llama" && header.metadata.contains("tokenizer.ggml.merges");
  if (!is_misnamed && !header.has_bundled_tensors()) return false;
  if (is_misnamed) header.metadata.set("tokenizer.ggml.model", header.architecture());
  header.rename_endings(".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale");
  header.rename_starts("model.vision_tower.", "v.tower.");
  return true;
}

/// GLM-4.7-Flash is DeepSeek's architecture. Ollama's `_mla` keys describe the cache, and llama.cpp's a head.
bool translate_glm_flash(GgufHeaderEditor& header) {
  const int64_t latent = header.integer("attention.kv_lora_rank");
  const int64_t rotated = header.integer("rope.dimension_count");
  if (latent < 1 || rotated < 1 || std::max(latent, rotated) > INT32_MAX) header.refuse("no valid size of its cache");
  header.set("attention.key_length_mla", header.integer("attention.key_length"));
  header.set("attention.value_length_mla", header.integer("attention.value_length"));
  header.set("attention.key_length", latent + rotated);
  header.set("attention.value_length", latent);
  header.set("attention.head_count_kv", 1);
  header.assume("expert_group_count", int64_t{1});
  header.assume("expert_group_used_count", int64_t{1});
  header.set_pre_tokenizer("glm4");
  return true;
}

bool translate_nemotron(GgufHeaderEditor& header) {
  const std::string latent = header.name_ending(".ffn_latent_in.weight");
  if (latent.empty()) return false;
  header.assume("moe_latent_size", header.rows_of(latent));
  header.rename_endings(".ffn_latent_in.weight", ".ffn_latent_down.weight");
  header.rename_endings(".ffn_latent_out.weight", ".ffn_latent_up.weight");
  return true;
}

/// Ollama lists the KV heads of each layer, with 0 for a recurrent one. llama.cpp has one count, and an interval.
void translate_hybrid_heads(GgufHeaderEditor& header) {
  const std::string key = header.key("attention.head_count_kv");
  if (!header.metadata.array_size(key)) return;
  const std::vector<int32_t> heads = header.metadata.integers(key).value_or(std::vector<int32_t>());
  const auto first = std::ranges::find_if(heads, [](int32_t count) { return count != 0; });
  if (first == heads.end()) header.refuse("no layer of attention");
  const int64_t interval = first - heads.begin() + 1;
  for (int64_t i = 0; i < std::ssize(heads); ++i) {
    if (heads[i] != ((i + 1) % interval == 0 ? *first : 0)) header.refuse("attention at uneven intervals");
  }
  header.set("attention.head_count_kv", *first);
  header.set("full_attention_interval", interval);
}

bool translate_qwen_hybrid(GgufHeaderEditor& header) {
  if (!header.has_tensor_ending(".ssm_dt") && !header.has("ssm.v_head_reordered")) return false;
  const bool usually_reordered = header.architecture() != "qwen3next";
  if (header.metadata.boolean(header.key("ssm.v_head_reordered")).value_or(usually_reordered) != usually_reordered) {
    header.refuse("its value heads in another order");
  }
  translate_hybrid_heads(header);
  header.rename_endings(".ssm_dt", ".ssm_dt.bias");
  return true;
}

bool translate_lfm2(GgufHeaderEditor& header) {
  if (!header.has_tensor("output_norm.weight") || header.has_tensor("token_embd_norm.weight")) return false;
  header.rename_endings("output_norm.weight", "token_embd_norm.weight");
  // The stated width is the configuration's, from before the model adjusts it.
  if (const int64_t width = header.rows_of("blk.0.ffn_gate.weight")) header.set("feed_forward_length", width);
  header.set_pre_tokenizer("lfm2");
  return true;
}

bool translate_mistral3(GgufHeaderEditor& header) {
  if (!header.has("rope.scaling.beta_fast") && !header.has("rope.scaling.mscale_all_dim") &&
      !header.has("rope.scaling_beta") && !header.has_bundled_tensors()) {
    return false;
  }
  header.rename_key("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast");
  header.rename_key("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow");
  header.rename_key("rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier");
  header.rename_key("rope.scaling_beta", "attention.temperature_scale");
  if (header.lacks_pre_tokenizer()) header.set_pre_tokenizer("tekken");
  return true;
}

/// The first blobs of Llama 3 name no pre-tokenizer. Its vocabulary gives it away.
bool translate_llama(GgufHeaderEditor& header) {
  constexpr int kEndOfTurn = 128009;
  if (header.metadata.string("tokenizer.ggml.model") != "gpt2" || !header.lacks_pre_tokenizer()) return false;
  int id = 0;
  bool is_llama3 = false;
  header.metadata.for_each_string("tokenizer.ggml.tokens", [&](std::string_view token) {
    if (id++ == kEndOfTurn) is_llama3 = token == "<|eot_id|>";
  });
  if (is_llama3) header.set_pre_tokenizer("llama-bpe");
  return is_llama3;
}

struct Translation {
  std::string_view architecture;
  bool (*translate)(GgufHeaderEditor&);
  std::string_view llama_cpp_name;  ///< Of the architecture, where it is another.
};

constexpr Translation kTranslations[] = {
    {"glm4moelite", translate_glm_flash, "deepseek2"},
    {"nemotron_h_moe", translate_nemotron},
    {"gemma3", translate_gemma3},
    {"gemma4", translate_merging_sentencepiece},
    {"gptoss", translate_harmony_model, "gpt-oss"},
    {"lfm2", translate_lfm2},
    {"llama", translate_llama},
    {"mistral3", translate_mistral3},
    {"qwen35", translate_qwen_hybrid},
    {"qwen35moe", translate_qwen_hybrid},
    {"qwen3next", translate_qwen_hybrid},
};

/// Names that Ollama alone gives. They are left as they are, so that running one is refused under that name.
constexpr std::string_view kUntranslatedArchitectures[] = {"deepseekocr",     "glmocr", "mllama",
                                                           "nemotron_h_omni", "olmo3",  "qwen25vl"};

}  // namespace

bool translate_ollama_gguf(Checkpoint& checkpoint) {
  if (checkpoint.format != ArtifactFormat::kGguf) return false;
  GgufHeaderEditor header(checkpoint);
  if (contains(kUntranslatedArchitectures, header.architecture())) return true;
  // llama.cpp has no such key, and always normalises.
  if (header.metadata.boolean(header.key("norm_top_k_prob")) == false && header.architecture().starts_with("qwen3")) {
    header.refuse("experts' weights that are not normalised");
  }
  const auto* found = std::ranges::find(kTranslations, header.architecture(), &Translation::architecture);
  if (found == std::end(kTranslations) || !found->translate(header)) return header.has_bundled_tensors();
  if (!found->llama_cpp_name.empty()) header.rename_architecture(found->llama_cpp_name);
  return true;
}

}  // namespace plimsoll
