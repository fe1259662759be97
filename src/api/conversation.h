#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/model.h"
#include "chat/answer_form.h"
#include "wire/template_traits.h"

namespace plimsoll {

/// A chat's messages, and the prompt that the model's template makes of them.
class Conversation {
 public:
  /// Throws kUsage if the model has no chat template.
  Conversation(const Model& model, const std::optional<std::string>& system, std::optional<bool> enable_thinking);

  /// An assistant's message is the model's own text in answer to the last prompt, with any reasoning.
  void add(std::string role, std::string content);
  /// What `add` would keep of an answer to the last prompt.
  std::string content_of_answer(std::string answer) const { return message_content(std::move(answer), answer_form_); }
  void remove_last() { messages_.pop_back(); }
  /// Keeps only the system message.
  void clear() { messages_.resize(kept_); }

  /// The tokens that ask for the next answer. Throws kDoesNotFit for a text above `text_limit` bytes.
  std::vector<Token> prompt(uint64_t text_limit);
  /// How many of `prompt`'s tokens are messages that the template will leave as they are in the next prompt.
  int stable_tokens(std::span<const Token> prompt, uint64_t text_limit);
  uint64_t content_bytes() const;
  /// Erases the reasoning of earlier answers, oldest first, until the content is within the limit.
  void make_room(uint64_t text_limit);

 private:
  PromptText render(uint64_t text_limit, bool asks_for_answer) const;
  std::vector<ChatMessage> shown_messages() const;
  std::vector<Token> encode(const PromptText& prompt) const;

  const Model& model_;
  std::optional<bool> enable_thinking_;
  std::vector<ChatMessage> messages_;
  std::optional<wire::TemplateTraits> traits_;  ///< Found once there is a system message.
  size_t kept_ = 0;
  AnswerForm answer_form_ = AnswerForm::kPlain;
};

}  // namespace plimsoll
