#include "generate/generation.h"

#include "base/fail.h"
#include "generate/reply_task.h"

namespace plimsoll {
namespace {

class CollectingTask final : public ReplyTask, chat::ReplyWriter {
 public:
  CollectingTask(const chat::ChatModel& model, const chat::Job& job, int context, const GenerationListener& listener)
      : listener_(listener),
        // The last token is only sampled, so it needs no place in the cache.
        reply_(job, model, *this, context, context - static_cast<int>(job.prompt.size()) + 1) {
    // A string that grew would hold its old copy too, which no plan counts.
    result_.tokens.reserve(reply_.tokens_left());
    const size_t longest_text = model.tokenizer() ? model.tokenizer()->longest_piece_bytes() * reply_.tokens_left() : 0;
    result_.text.reserve(longest_text);
    if (job.format.start.kind != chat::AnswerStart::Kind::kPlain) result_.reasoning.reserve(longest_text);
  }

  bool is_abandoned() const override { return listener_.interrupt != nullptr && *listener_.interrupt; }
  void finish() override { has_finished_ = true; }

  bool flush() override {
    const auto tell = [](const auto& listen, std::string_view all, size_t& told) {
      if (listen && told < all.size()) listen(all.substr(std::exchange(told, all.size())));
    };
    if (listener_.on_first_token && !result_.tokens.empty() && !std::exchange(told_first_token_, true))
      listener_.on_first_token();
    tell(listener_.on_reasoning, result_.reasoning, told_reasoning_);
    tell(listener_.on_text, result_.text, told_text_);
    return true;
  }

  Generation take() {
    const chat::Ending ending = reply_.finish().ending;
    flush();
    if (reply_.fault()) throw Error(*reply_.fault());
    if (has_finished_ || ending == chat::Ending::kStopString) result_.ending = ending;
    result_.usage = usage;
    return std::move(result_);
  }

 private:
  chat::Reply& reply() const override { return reply_; }

  void on_token(Token token) override { result_.tokens.push_back(token); }

  void reasoning(std::string_view text) override { result_.reasoning += text; }
  void text(std::string_view text, std::span<const chat::TokenLogprobs> logprobs) override {
    result_.text += text;
    result_.logprobs.insert(result_.logprobs.end(), logprobs.begin(), logprobs.end());
  }
  void begin_call(std::string_view name) override { result_.calls.push_back({.name = std::string(name)}); }
  void call_arguments(std::string_view json) override { result_.calls.back().arguments += json; }
  void end_call() override {}

  const GenerationListener& listener_;
  Generation result_;
  mutable chat::Reply reply_;
  size_t told_reasoning_ = 0;
  size_t told_text_ = 0;
  bool told_first_token_ = false;
  bool has_finished_ = false;
};

}  // namespace

Generation generate(Scheduler& scheduler, const chat::ChatModel& model, const chat::Job& job,
                    const GenerationListener& listener) {
  const int context = scheduler.program().config.context;
  if (std::ssize(job.prompt) > context) {
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "{} tokens do not fit the context of {}; shorten them or raise --ctx", job.prompt.size(), context);
  }
  const auto task = std::make_shared<CollectingTask>(model, job, context, listener);
  scheduler.run(task);
  return task->take();
}

}  // namespace plimsoll
