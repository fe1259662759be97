#include "api/conversation.h"

#include <algorithm>

#include "api/planning.h"
#include "base/fail.h"
#include "base/units.h"

namespace plimsoll {

Conversation::Conversation(const Model& model, const std::optional<std::string>& system,
                           std::optional<bool> enable_thinking)
    : model_(model), enable_thinking_(enable_thinking) {
  model.tokenizer();
  if (model.chat_template() == nullptr) {
    fail(ErrorKind::kUsage, "no_chat_template",
         "{} has no chat template, so it only continues texts; give one text with -p, or a template with "
         "--chat-template",
         model.name());
  }
  if (system) add("system", *system);
  kept_ = messages_.size();
}

void Conversation::add(std::string role, std::string content) {
  if (role == "assistant") content = message_content(std::move(content), answer_form_);
  content.shrink_to_fit();
  messages_.push_back({std::move(role), std::move(content)});
}

std::vector<Token> Conversation::prompt(uint64_t text_limit) {
  make_room(text_limit);
  const std::string text = render(text_limit, true);
  answer_form_ = answer_form(text);
  return encode(text);
}

int Conversation::stable_tokens(std::span<const Token> prompt, uint64_t text_limit) {
  const auto shared_with_messages = [&] {
    return std::ranges::mismatch(prompt, encode(render(text_limit, false))).in1 - prompt.begin();
  };
  auto stable = std::min(shared_with_messages(), std::ssize(prompt) - 1);
  // Some templates change earlier messages only a turn later: LFM2.5 keeps the reasoning of the latest answer alone.
  messages_.insert(messages_.end(), {{"assistant", "."}, {"user", "."}});
  try {
    stable = std::min(stable, shared_with_messages());
  } catch (const Error& /*error*/) {  // NOLINT(bugprone-empty-catch): the next turn will report it, if it comes.
  }
  messages_.resize(messages_.size() - 2);
  return static_cast<int>(stable);
}

uint64_t Conversation::content_bytes() const {
  uint64_t bytes = 0;
  for (const ChatMessage& message : messages_) bytes += message.content.size();
  return bytes;
}

/// Text grows to its limit before the context is full only when the template leaves some out, and that is reasoning.
void Conversation::make_room(uint64_t text_limit) {
  if (messages_.empty() || messages_.back().content.size() > text_limit) return;
  for (ChatMessage& message : messages_) {
    if (content_bytes() <= text_limit) return;
    if (message.role == "assistant") erase_reasoning(message.content);
  }
}

std::vector<Token> Conversation::encode(std::string_view text) const {
  const Tokenizer& tokenizer = model_.tokenizer();
  return model_.chat_template()->may_omit_bos() ? tokenizer.encode_prompt(text) : tokenizer.encode(text);
}

std::string Conversation::render(uint64_t text_limit, bool asks_for_answer) const {
  const auto check = [&](uint64_t bytes) {
    if (bytes <= text_limit) return;
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "the conversation is longer than the {} of text that this context holds; shorten it or raise --ctx",
         format_bytes(text_limit));
  };
  check(content_bytes());
  // Each message also costs the template a few small objects.
  const uint64_t memory = template_memory_limit(std::min(text_limit, 2 * content_bytes() + 256 * messages_.size()));
  std::string text = model_.chat_template()->render(messages_, {asks_for_answer, enable_thinking_, memory});
  check(text.size());
  return text;
}

}  // namespace plimsoll
