#include "chat/template_sources.h"

#include <nlohmann/json.hpp>

#include "formats/checkpoint.h"
#include "jinja/template.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxSpecialTokens = 256;
constexpr size_t kMaxSpecialTokenBytes = 1024;

void set_token(SpecialTokens& tokens, const std::string& name, std::string_view text) {
  tokens[name] = text;
  if (tokens.size() > kMaxSpecialTokens || name.size() + text.size() > kMaxSpecialTokenBytes) {
    fail(ErrorKind::kBadModel, "bad_special_tokens",
         "the model names over {} special tokens, or one of over {} bytes; use --raw", kMaxSpecialTokens,
         kMaxSpecialTokenBytes);
  }
}

/// Null unless `json` is an object with that member.
const Json* member(const Json* json, const char* key) {
  return json != nullptr && json->contains(key) ? &(*json)[key] : nullptr;
}

/// A token is a string, or an AddedToken with the string as its content. A null removes it.
void add_tokens(const Json* object, SpecialTokens& tokens) {
  if (object == nullptr || !object->is_object()) return;
  for (const auto& [name, value] : object->get_ref<const Json::object_t&>()) {
    if (!name.ends_with("_token")) continue;
    const Json* text = value.is_object() ? member(&value, "content") : &value;
    if (text != nullptr && text->is_string()) set_token(tokens, name, text->get_ref<const std::string&>());
    if (value.is_null()) tokens.erase(name);
  }
}

SpecialTokens folder_tokens(const Checkpoint& checkpoint, const Json* config) {
  const std::shared_ptr<const Json> map = checkpoint.sibling_json("special_tokens_map.json");
  // The older file wins only over a configuration from before added_tokens_decoder.
  const bool config_wins = member(config, "added_tokens_decoder") != nullptr;
  SpecialTokens tokens;
  add_tokens(config_wins ? map.get() : config, tokens);
  add_tokens(config_wins ? config : map.get(), tokens);
  add_tokens(member(config, "extra_special_tokens"), tokens);
  return tokens;
}

SpecialTokens gguf_tokens(const GgufMetadata& metadata) {
  // "seperator" is the format's own spelling.
  static constexpr std::pair<const char*, const char*> kKeys[] = {{"bos_token", "bos"},       {"eos_token", "eos"},
                                                                  {"unk_token", "unknown"},   {"pad_token", "padding"},
                                                                  {"sep_token", "seperator"}, {"mask_token", "mask"}};
  std::vector<std::pair<int64_t, const char*>> wanted;
  for (const auto& [name, key] : kKeys) {
    if (const auto id = metadata.integer(fmt::format("tokenizer.ggml.{}_token_id", key)))
      wanted.emplace_back(*id, name);
  }
  SpecialTokens tokens;
  int64_t next_id = 0;
  metadata.for_each_string("tokenizer.ggml.tokens", [&](std::string_view text) {
    for (const auto& [id, name] : wanted) {
      if (id == next_id) set_token(tokens, name, text);
    }
    ++next_id;
  });
  return tokens;
}

std::optional<std::string> read_file(const Checkpoint& checkpoint, const std::string& name) {
  const ByteSourcePtr file = checkpoint.open_sibling(name);
  if (!file) return std::nullopt;
  if (file->size() > jinja::kMaxSourceBytes) {
    fail(ErrorKind::kBadModel, "template_too_large", "{} has {} bytes, over the limit of {}; {}", file->name(),
         file->size(), jinja::kMaxSourceBytes, jinja::kRemedy);
  }
  return file->read_all(jinja::kMaxSourceBytes);
}

[[noreturn]] void fail_entry(std::string_view file) {
  fail(ErrorKind::kBadModel, "bad_template",
       "chat_template in {} is neither a string nor a list of named templates with a default; {}", file,
       jinja::kRemedy);
}

/// Reads the "chat_template" member: one template, or a list of {name, template}.
void read_entry(const Json* json, std::string_view file, TemplateSources& sources) {
  const Json* entry = member(json, "chat_template");
  if (entry == nullptr || entry->is_null()) return;
  if (entry->is_string()) sources.usual = entry->get<std::string>();
  if (entry->is_array()) {
    for (const Json& item : *entry) {
      const Json* name = member(&item, "name");
      const Json* text = member(&item, "template");
      if (name == nullptr || text == nullptr || !text->is_string()) fail_entry(file);
      if (*name == "default") sources.usual = text->get<std::string>();
      if (*name == "tool_use") sources.with_tools = text->get<std::string>();
    }
  }
  if (!sources.usual) fail_entry(file);
}

}  // namespace

SpecialTokens read_special_tokens(const Checkpoint& checkpoint) {
  if (checkpoint.format == ArtifactFormat::kGguf) return gguf_tokens(checkpoint.metadata);
  return folder_tokens(checkpoint, checkpoint.sibling_json("tokenizer_config.json").get());
}

TemplateSources read_template_sources(const Checkpoint& checkpoint) {
  if (checkpoint.format == ArtifactFormat::kGguf) {
    const GgufMetadata& metadata = checkpoint.metadata;
    return {metadata.string("tokenizer.chat_template"), metadata.string("tokenizer.chat_template.tool_use"),
            gguf_tokens(metadata)};
  }
  const std::shared_ptr<const Json> config = checkpoint.sibling_json("tokenizer_config.json");
  TemplateSources sources{read_file(checkpoint, "chat_template.jinja"), {}, folder_tokens(checkpoint, config.get())};
  if (sources.usual) sources.with_tools = read_file(checkpoint, "additional_chat_templates/tool_use.jinja");
  if (!sources.usual) read_entry(checkpoint.sibling_json("chat_template.json").get(), "chat_template.json", sources);
  if (!sources.usual) read_entry(config.get(), "tokenizer_config.json", sources);
  return sources;
}

}  // namespace plimsoll
