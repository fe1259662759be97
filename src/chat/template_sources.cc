#include "chat/template_sources.h"

#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "base/utf8.h"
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
  std::optional<std::string> text = decode_saved_text(file->read_all(jinja::kMaxSourceBytes));
  if (!text || text->empty() || find_invalid_utf8(*text) != std::string::npos) {
    fail(ErrorKind::kBadModel, "bad_template", "{} is {}; {}", file->name(),
         text && text->empty() ? "empty" : "not UTF-8 text", jinja::kRemedy);
  }
  return text;
}

/// One template, a list of {name, template}, or an object of templates by name. False if it has no default one.
bool read_templates(const Json& entry, TemplateSources& sources) {
  const auto take = [&](const Json* name, const Json* text) {
    if (name == nullptr || text == nullptr || !text->is_string()) return false;
    if (*name == "default") sources.usual = text->get<std::string>();
    if (*name == "tool_use") sources.with_tools = text->get<std::string>();
    return true;
  };
  if (entry.is_string()) sources.usual = entry.get<std::string>();
  if (!entry.is_structured()) return sources.usual.has_value();
  for (auto item = entry.begin(); item != entry.end(); ++item) {
    const Json key = entry.is_object() ? Json(item.key()) : Json();
    if (!(entry.is_object() ? take(&key, &*item) : take(member(&*item, "name"), member(&*item, "template"))))
      return false;
  }
  return sources.usual.has_value();
}

void read_entry(const Json* json, std::string_view file, TemplateSources& sources) {
  const Json* entry = member(json, "chat_template");
  if (entry == nullptr || entry->is_null() || read_templates(*entry, sources)) return;
  fail(ErrorKind::kBadModel, "bad_template",
       "chat_template in {} is neither a string nor a list of named templates with a default; {}", file,
       jinja::kRemedy);
}

/// By its content too, since a pipe has no name. Jinja can start as JSON does, but then lacks these keys.
bool is_template_json(std::string_view text, std::string_view name) {
  if (lower_ascii(std::string(name)).ends_with(".json")) return true;
  std::string start;
  for (size_t i = 0; i < text.size() && start.size() < 3; ++i) {
    if (static_cast<unsigned char>(text[i]) > ' ') start += text[i];
  }
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (start.starts_with("{\"")) return has("\"chat_template\"") || has("\"default\"");
  if (start == "[{\"") return has("\"template\"");
  return start.starts_with('"') && has("messages") && Json::accept(text);
}

}  // namespace

TemplateSources parse_template_file(std::string text, std::string_view name) {
  if (!is_template_json(text, name)) return {.usual = std::move(text)};
  Json json;
  try {
    json = parse_json(text, name);
  } catch (const Error& error) {
    fail(ErrorKind::kUsage, "bad_template", "{}; correct it, or give a Jinja file", cause_of(error));
  }
  const Json* entry = member(&json, "chat_template");
  TemplateSources sources;
  if (!read_templates(entry != nullptr ? *entry : json, sources)) {
    fail(ErrorKind::kUsage, "bad_template",
         "{} is JSON with no chat_template, or none named default; give the model's chat_template.jinja", name);
  }
  add_tokens(&json, sources.special_tokens);
  return sources;
}

void adapt_to_model(TemplateSources& sources, const Checkpoint& checkpoint) {
  SpecialTokens own = read_special_tokens(checkpoint);
  own.merge(sources.special_tokens);
  sources.special_tokens = std::move(own);
  const std::string opening = checkpoint.metadata.string("ollama.chat_opening").value_or("");
  if (sources.usual) sources.usual->insert(0, opening);
  if (sources.with_tools) sources.with_tools->insert(0, opening);
}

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
