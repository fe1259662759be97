#include "text/tokenizer_pipeline.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/utf8.h"

namespace plimsoll {
namespace {

const std::string& string_at(const Json& json, const char* key) { return json.at(key).get_ref<const std::string&>(); }

template <class T>
T choose(std::string_view what, std::string_view name, std::initializer_list<std::pair<std::string_view, T>> choices) {
  for (const auto& [known, value] : choices) {
    if (known == name) return value;
  }
  fail_unsupported_tokenizer(what, name);
}

Pattern pattern_of(const Json& json) {
  const Json& pattern = json.at("pattern");
  return pattern.contains("Regex") ? Pattern::regex(string_at(pattern, "Regex"))
                                   : Pattern::literal(string_at(pattern, "String"));
}

SplitBehavior behavior_of(const Json& json) {
  return choose<SplitBehavior>("split behavior", json.value("behavior", "Isolated"),
                               {{"Removed", SplitBehavior::kRemoved},
                                {"Isolated", SplitBehavior::kIsolated},
                                {"MergedWithPrevious", SplitBehavior::kMergedWithPrevious},
                                {"MergedWithNext", SplitBehavior::kMergedWithNext},
                                {"Contiguous", SplitBehavior::kContiguous}});
}

void add(Normalizer stage, TokenizerPipeline& pipeline) {
  check_tokenizer_limit(pipeline.normalizers.size() + 1, kMostPipelineStages, "normalizers");
  check_tokenizer_limit(stage.text.size(), kLongestPatternBytes, "bytes in a normalizer's text");
  pipeline.normalizers.push_back(std::move(stage));
}

void add(PreTokenizer stage, TokenizerPipeline& pipeline) {
  std::vector<PreTokenizer>& stages = pipeline.pre_tokenizers;
  check_tokenizer_limit(stages.size() + 1, kMostPipelineStages, "pre-tokenizers");
  // Each of these holds a copy of the text while the later ones run.
  const auto rewrites = [](const PreTokenizer& other) { return other.kind != PreTokenizer::Kind::kSplit; };
  stages.push_back(std::move(stage));
  check_tokenizer_limit(static_cast<uint64_t>(std::count_if(stages.begin(), stages.end(), rewrites)), 2,
                        "pre-tokenizers that rewrite the text");
}

void read_byte_level(const Json& json, TokenizerPipeline& pipeline) {
  if (json.value("add_prefix_space", true)) add(PreTokenizer::mark_spaces(" ", PrependScheme::kAlways), pipeline);
  if (json.value("use_regex", true)) add(PreTokenizer::split(Pattern::regex(kGpt2Pattern)), pipeline);
  add(PreTokenizer::spell_bytes(), pipeline);
  pipeline.spelling.byte_level = true;
}

void read_metaspace(const Json& json, TokenizerPipeline& pipeline) {
  const std::string& mark = string_at(json, "replacement");
  if (mark.empty() || decode_utf8(mark).length != mark.size()) {
    fail_damaged_tokenizer("Metaspace's replacement is not one character");
  }
  auto scheme = choose<PrependScheme>(
      "prepend_scheme", json.value("prepend_scheme", "always"),
      {{"never", PrependScheme::kNever}, {"first", PrependScheme::kFirst}, {"always", PrependScheme::kAlways}});
  if (!json.value("add_prefix_space", true)) scheme = PrependScheme::kNever;
  add(PreTokenizer::mark_spaces(mark, scheme), pipeline);
  if (json.value("split", true))
    add(PreTokenizer::split(Pattern::literal(mark), SplitBehavior::kMergedWithNext), pipeline);
  pipeline.spelling.space_mark = mark;
  pipeline.prepends_space |= scheme != PrependScheme::kNever;
}

void add_prefix_token(const Json& id, TokenizerPipeline& pipeline) {
  check_tokenizer_limit(pipeline.prompt_prefix.size() + 1, kMostPromptPrefixTokens, "tokens before a prompt");
  if (!id.is_number_integer()) fail_damaged_tokenizer("an id in its post-processor is not an integer");
  pipeline.prompt_prefix.push_back(checked_token(id.get<int64_t>()));
}

void read_template(const Json& json, TokenizerPipeline& pipeline) {
  for (const Json& item : json.at("single")) {
    if (item.contains("Sequence")) return;
    const Json& token = json.at("special_tokens").at(string_at(item.at("SpecialToken"), "id"));
    for (const Json& id : token.at("ids")) add_prefix_token(id, pipeline);
  }
}

}  // namespace

void read_normalizer(const Json& json, TokenizerPipeline& pipeline) {
  using Kind = Normalizer::Kind;
  if (json.is_null()) return;
  const std::string& type = string_at(json, "type");
  if (type == "Sequence") {
    for (const Json& stage : json.at("normalizers")) read_normalizer(stage, pipeline);
  } else if (type == "Lowercase") {
    add(Normalizer{.kind = Kind::kLowercase}, pipeline);
  } else if (type == "Strip") {
    if (json.value("strip_left", false)) add(Normalizer{.kind = Kind::kStripLeft}, pipeline);
    if (json.value("strip_right", false)) add(Normalizer{.kind = Kind::kStripRight}, pipeline);
  } else if (type == "Prepend") {
    const std::string& prefix = string_at(json, "prepend");
    add(Normalizer{.kind = Kind::kPrepend, .text = prefix}, pipeline);
    pipeline.prepends_space |= prefix == kSpaceMark || prefix == " ";
  } else if (type == "Replace") {
    add(Normalizer{.kind = Kind::kReplace, .text = string_at(json, "content"), .pattern = pattern_of(json)}, pipeline);
  } else {
    const auto form = choose<NormalForm>("normalizer", type,
                                         {{"NFC", NormalForm::kNfc},
                                          {"NFD", NormalForm::kNfd},
                                          {"NFKC", NormalForm::kNfkc},
                                          {"NFKD", NormalForm::kNfkd}});
    add(Normalizer{.kind = Kind::kNormalForm, .form = form}, pipeline);
  }
}

void read_pre_tokenizer(const Json& json, TokenizerPipeline& pipeline) {
  if (json.is_null()) return;
  const std::string& type = string_at(json, "type");
  if (type == "Sequence") {
    for (const Json& stage : json.at("pretokenizers")) read_pre_tokenizer(stage, pipeline);
  } else if (type == "ByteLevel") {
    read_byte_level(json, pipeline);
  } else if (type == "Metaspace") {
    read_metaspace(json, pipeline);
  } else if (type == "Split") {
    add(PreTokenizer::split(pattern_of(json), behavior_of(json), json.value("invert", false)), pipeline);
  } else if (type == "Digits") {
    add(PreTokenizer::split(Pattern::regex(json.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)")),
        pipeline);
  } else if (type == "Punctuation") {
    add(PreTokenizer::split(Pattern::regex(R"([\p{P}$+<=>^`|~])"), behavior_of(json)), pipeline);
  } else {
    fail_unsupported_tokenizer("pre-tokenizer", type);
  }
}

void read_post_processor(const Json& json, TokenizerPipeline& pipeline) {
  if (json.is_null()) return;
  const std::string& type = string_at(json, "type");
  if (type == "Sequence") {
    // Each wraps the result of those before it, so the last one's prefix comes first.
    const Json& stages = json.at("processors");
    for (size_t i = stages.size(); i-- > 0;) read_post_processor(stages.at(i), pipeline);
  } else if (type == "TemplateProcessing") {
    read_template(json, pipeline);
  } else if (type == "RobertaProcessing" || type == "BertProcessing") {
    add_prefix_token(json.at("cls").at(1), pipeline);
  } else if (type != "ByteLevel") {
    fail_unsupported_tokenizer("post-processor", type);
  }
}

}  // namespace plimsoll
