#include "chat/chat_template.h"

#include <nlohmann/json.hpp>

#include "base/test_support.h"
#include "chat/template_sources.h"
#include "formats/test_files.h"

namespace plimsoll {
namespace {

using Files = std::map<std::string, std::string>;

Checkpoint folder_with(Files files) {
  return {.format = ArtifactFormat::kSafeTensors, .open_sibling = memory_files(std::move(files))};
}

std::string render_own(const Checkpoint& checkpoint, const char* variables = "{}") {
  const std::optional<ChatTemplate> loaded = ChatTemplate::load(checkpoint);
  return loaded ? loaded->render(parse_json(variables, "variables"), kMiB) : "no template";
}

TEST(ChatTemplate, TheJinjaFileWinsOverTheJsonFiles) {
  Files files = {{"tokenizer_config.json", R"({"chat_template": null})"}};
  EXPECT_EQ(render_own(folder_with({})), "no template");
  EXPECT_EQ(render_own(folder_with(files)), "no template");
  files["tokenizer_config.json"] = R"({"chat_template": "config"})";
  EXPECT_EQ(render_own(folder_with(files)), "config");
  files["chat_template.json"] = R"({"chat_template": "json"})";
  EXPECT_EQ(render_own(folder_with(files)), "json");
  files["chat_template.jinja"] = "jinja\n";
  EXPECT_EQ(render_own(folder_with(files)), "jinja");
}

TEST(ChatTemplate, ToolsSelectTheToolUseTemplate) {
  const Checkpoint listed = folder_with({{"tokenizer_config.json", R"({"chat_template": [
      {"name": "rag", "template": "{% unread"}, {"name": "tool_use", "template": "tools"},
      {"name": "default", "template": "usual"}]})"}});
  const Checkpoint filed =
      folder_with({{"chat_template.jinja", "usual"}, {"additional_chat_templates/tool_use.jinja", "tools"}});
  for (const Checkpoint* checkpoint : {&listed, &filed}) {
    EXPECT_EQ(render_own(*checkpoint, R"({"tools": null})"), "usual");
    EXPECT_EQ(render_own(*checkpoint, R"({"tools": [{}]})"), "tools");
  }
}

TEST(ChatTemplate, SpecialTokensComeInEverySpelling) {
  Files files = {
      {"chat_template.jinja",
       "{{ [bos_token, eos_token, unk_token, pad_token, image_token, add_bos_token] | join(',') }}"},
      {"special_tokens_map.json", R"({"eos_token": "<old>", "unk_token": {"content": "<unk>"}})"},
      {"tokenizer_config.json", R"({"bos_token": {"__type": "AddedToken", "content": "<s>"}, "eos_token": "</s>",
          "pad_token": null, "add_bos_token": true, "extra_special_tokens": {"image_token": "<img>"},
          "added_tokens_decoder": {}})"}};
  EXPECT_EQ(render_own(folder_with(files)), "<s>,</s>,<unk>,,<img>,");
  EXPECT_EQ(render_own(folder_with(files), R"({"bos_token": "mine"})"), "mine,</s>,<unk>,,<img>,");
  files["tokenizer_config.json"] = R"({"eos_token": "</s>"})";
  EXPECT_EQ(render_own(folder_with(files)), ",<old>,<unk>,,,");
}

TEST(ChatTemplate, GgufTokensComeFromTheVocabulary) {
  GgufWriter writer;
  writer.set("general.architecture", "llama")
      .set("tokenizer.ggml.tokens", std::vector<std::string>{"a", "<s>", "</s>"})
      .set("tokenizer.ggml.bos_token_id", 1U)
      .set("tokenizer.ggml.eos_token_id", 2U)
      .set("tokenizer.ggml.padding_token_id", 99U);
  EXPECT_EQ(render_own(writer.open()), "no template");
  writer.set("tokenizer.chat_template", "{{ bos_token }}{{ eos_token }}{{ pad_token is defined }}");
  EXPECT_EQ(render_own(writer.open()), "<s></s>False");
}

TEST(ChatTemplate, TheUsersTemplateReplacesADamagedOne) {
  for (const std::string entry : {R"("{% if")", "7", R"([{"name": "default"}])", "[]"}) {
    const Checkpoint checkpoint =
        folder_with({{"tokenizer_config.json", R"({"eos_token": "</s>", "chat_template": )" + entry + "}"}});
    EXPECT_EQ(error_from([&] { ChatTemplate::load(checkpoint); }).code(), "bad_template") << entry;
    TemplateSources users{.usual = "\xef\xbb\xbf{% if true %}\r\nx\r\n{{ eos_token }}{% endif %}\r\n"};
    adapt_to_model(users, checkpoint);
    EXPECT_EQ(ChatTemplate::from_sources(users).render(Json::object(), kMiB), "x\n</s>");
  }
  const Checkpoint huge = folder_with({{"chat_template.jinja", std::string(kMiB, ' ')}});
  EXPECT_EQ(error_from([&] { ChatTemplate::load(huge); }).code(), "template_too_large");
}

TEST(ChatTemplate, VariablesHaveDefaults) {
  const ChatTemplate chat = ChatTemplate::from_source("{{ messages, add_generation_prompt, enable_thinking, tools }}");
  EXPECT_EQ(chat.render(Json{{"messages", {1}}}, kMiB), "([1], False, Undefined, None)");
  EXPECT_EQ(error_from([&] { chat.render(Json::array(), kMiB); }).kind(), ErrorKind::kUsage);
}

TEST(ChatTemplate, AFullContextFitsItsBudgetAndMoreIsNotTheTemplatesFault) {
  const ChatTemplate chat = ChatTemplate::from_source(
      "{% set n = namespace(text='') %}{% for m in messages %}{% set n.text = n.text + m.role + m.content | trim %}"
      "{% endfor %}{{ n.text }}");
  constexpr uint64_t kTokens = 128 * kKiB;  // Of four bytes each, 32 to a message.
  const Json variables = {{"messages", Json(kTokens / 32, Json{{"role", "user"}, {"content", std::string(124, 'a')}})}};
  EXPECT_EQ(chat.render(variables, 2 * kMiB + 64 * kTokens).size(), 4 * kTokens);
  EXPECT_EQ(error_from([&] { chat.render(variables, 4 * kTokens); }).kind(), ErrorKind::kDoesNotFit);
}

}  // namespace
}  // namespace plimsoll
