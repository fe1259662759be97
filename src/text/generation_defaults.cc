#include "text/generation_defaults.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "text/limits.h"
#include "text/tokenizer_config.h"

namespace plimsoll {
namespace {

/// Special tokens that end a turn or a text in every published model that has them.
constexpr std::string_view kEndTokens[] = {
    "<|endoftext|>", "<|end_of_text|>", "<eos>",           "<|im_end|>",           "<|eot_id|>",
    "<|eom_id|>",    "<|eot|>",         "<|eom|>",         "<end_of_turn>",        "<turn|>",
    "<|return|>",    "<|call|>",        "<|observation|>", "<｜end▁of▁sentence｜>"};

template <class T>
void set_if_within(std::optional<T>& field, std::optional<double> value, double least,
                   double most = std::numeric_limits<T>::max()) {
  if (value && *value >= least && *value <= most) field = static_cast<T>(*value);
}

/// The two formats differ only in their keys.
struct SamplingKeys {
  const char* temperature;
  const char* repeat_penalty;
};

template <class NumberAt>
void read_sampling(const SamplingKeys& keys, NumberAt number_at, GenerationDefaults& defaults) {
  set_if_within(defaults.temperature, number_at(keys.temperature), 0);
  set_if_within(defaults.top_k, number_at("top_k"), 0);
  set_if_within(defaults.top_p, number_at("top_p"), 0, 1);
  set_if_within(defaults.min_p, number_at("min_p"), 0, 1);
  set_if_within(defaults.repeat_penalty, number_at(keys.repeat_penalty), std::numeric_limits<float>::min());
}

void add_stop(std::optional<int64_t> id, GenerationDefaults& defaults) {
  if (id && static_cast<uint64_t>(*id) < kMostTokens) defaults.stop_tokens.push_back(static_cast<Token>(*id));
}

void add_json_stops(const Json& config, GenerationDefaults& defaults) {
  const auto ids = config.find("eos_token_id");
  if (ids == config.end()) return;
  for (const Json& id : *ids) {  // A lone number iterates as a list of one.
    if (id.is_number_integer()) add_stop(id.get<int64_t>(), defaults);
  }
}

void read_generation_config(const Json& config, GenerationDefaults& defaults) {
  add_json_stops(config, defaults);
  const auto number_at = [&](const char* key) -> std::optional<double> {
    const auto value = config.find(key);
    if (value == config.end() || !value->is_number()) return std::nullopt;
    return value->get<double>();
  };
  read_sampling({"temperature", "repetition_penalty"}, number_at, defaults);
  const auto do_sample = config.find("do_sample");
  if (do_sample == config.end() || !do_sample->is_boolean()) return;
  defaults.temperature = do_sample->get<bool>() ? defaults.temperature.value_or(1) : 0;
}

void read_folder(const Checkpoint& checkpoint, const Tokenizer* tokenizer, GenerationDefaults& defaults) {
  if (checkpoint.config) {
    add_json_stops(*checkpoint.config, defaults);
    const auto text_config = checkpoint.config->find("text_config");
    if (text_config != checkpoint.config->end()) add_json_stops(*text_config, defaults);
  }
  if (!checkpoint.open_sibling) return;
  if (const auto config = checkpoint.sibling_json("generation_config.json")) read_generation_config(*config, defaults);
  if (tokenizer != nullptr) add_stop(tokenizer->find(read_tokenizer_config(checkpoint).eos_token), defaults);
}

void add_well_known_stops(const Tokenizer& tokenizer, GenerationDefaults& defaults) {
  const auto add_if_special = [&](std::string_view text) {
    const std::optional<Token> token = tokenizer.find(text);
    if (token && tokenizer.is_special(*token)) add_stop(token, defaults);
  };
  for (const std::string_view text : kEndTokens) add_if_special(text);
  // To Gemma this is an HTML tag, though some converters mark it as special.
  if (!tokenizer.find("<eos>")) add_if_special("</s>");
  // Phi ends a turn with this, but gpt-oss only one message of several in a turn.
  if (!tokenizer.find("<|return|>")) {
    add_if_special("<|end|>");
  } else if (const std::optional<Token> end = tokenizer.find("<|end|>")) {
    std::erase(defaults.stop_tokens, *end);
  }
  // GLM has no end of turn: it stops by starting the next one.
  if (tokenizer.find("[gMASK]")) add_if_special("<|user|>");
  // Gemma 4 stops here to wait for a tool. Converters mark the token as not special.
  if (tokenizer.find("<turn|>")) add_stop(tokenizer.find("<|tool_response>"), defaults);
}

void read_gguf(const GgufMetadata& metadata, GenerationDefaults& defaults) {
  for (const char* name : {"eos", "eot", "eom"}) {
    add_stop(metadata.integer(fmt::format("tokenizer.ggml.{}_token_id", name)), defaults);
  }
  const auto number_at = [&](const char* key) { return metadata.number(fmt::format("general.sampling.{}", key)); };
  read_sampling({"temp", "penalty_repeat"}, number_at, defaults);
  // In GGUF a window of -1 is the whole text, and one of 0 turns the penalty off.
  const std::optional<double> window = number_at("penalty_last_n");
  if (window == 0.0) {
    defaults.repeat_penalty = 1;
  } else {
    set_if_within(defaults.repeat_window, window == -1.0 ? 0.0 : window, 0);
  }
}

}  // namespace

GenerationDefaults read_generation_defaults(const Checkpoint& checkpoint, const Tokenizer* tokenizer) {
  GenerationDefaults defaults;
  if (checkpoint.format == ArtifactFormat::kGguf) {
    read_gguf(checkpoint.metadata, defaults);
  } else {
    read_folder(checkpoint, tokenizer, defaults);
  }
  // Files of both formats often name only the end of a text, and a chat would then run on past its turn.
  if (tokenizer != nullptr) add_well_known_stops(*tokenizer, defaults);
  std::vector<Token>& stops = defaults.stop_tokens;
  std::sort(stops.begin(), stops.end());
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  return defaults;
}

}  // namespace plimsoll
