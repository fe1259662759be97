#include "api/conversation.h"

#include <algorithm>

#include "api/planning.h"
#include "base/fail.h"
#include "base/units.h"
#include "base/utf8.h"
#include "wire/control_tokens.h"
#include "wire/normalize.h"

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
  if (const size_t offset = find_invalid_utf8(content); offset != std::string::npos) {
    fail(ErrorKind::kUsage, "invalid_text", "a {} message is not UTF-8 at byte {}; convert it first", role, offset);
  }
  if (role == "system" && !traits_) traits_ = wire::probe_template(*model_.chat_template(), model_.tokenizer());
  if (role == "assistant") content = message_content(std::move(content), answer_form_);
  content.shrink_to_fit();
  messages_.push_back({std::move(role), std::move(content)});
}

std::vector<Token> Conversation::prompt(uint64_t text_limit) {
  make_room(text_limit);
  const PromptText rendered = render(text_limit, true);
  answer_form_ = answer_form(rendered.text);
  return encode(rendered);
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

std::vector<Token> Conversation::encode(const PromptText& prompt) const {
  return wire::encode_chat(prompt, *model_.chat_template(), model_.tokenizer());
}

/// The messages as they are, unless the template would drop or refuse a system message where it stands.
std::vector<ChatMessage> Conversation::shown_messages() const {
  std::vector<ChatMessage> shown = messages_;
  const auto is_lost = [&](const ChatMessage& message) {
    return message.role == "system" &&
           !(&message == messages_.data() ? traits_->takes_system : traits_->takes_late_system);
  };
  if (traits_ && std::ranges::any_of(messages_, is_lost)) {
    std::vector<wire::Message> given;
    for (ChatMessage& message : shown) {
      const auto role = std::ranges::find(wire::kRoleNames, message.role) - std::begin(wire::kRoleNames);
      given.push_back({static_cast<wire::Role>(role), std::move(message.content)});
    }
    shown.clear();
    for (wire::Message& message : wire::normalize(std::move(given), *traits_, ""))
      shown.push_back({std::string(wire::kRoleNames[static_cast<size_t>(message.role)]), std::move(message.content)});
  }
  for (ChatMessage& message : shown) {
    if (message.role == "assistant") message.content = wire::with_own_markers_trusted(message.content);
  }
  return shown;
}

PromptText Conversation::render(uint64_t text_limit, bool asks_for_answer) const {
  const auto check = [&](uint64_t bytes) {
    if (bytes <= text_limit) return;
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "the conversation is longer than the {} of text that this context holds; shorten it or raise --ctx",
         format_bytes(text_limit));
  };
  check(content_bytes());
  // Each message also costs the template a few small objects.
  const uint64_t memory = template_memory_limit(std::min(text_limit, 2 * content_bytes() + 256 * messages_.size()));
  PromptText rendered =
      model_.chat_template()->render_prompt(shown_messages(), {asks_for_answer, enable_thinking_, memory});
  check(rendered.text.size());
  return rendered;
}

}  // namespace plimsoll
