#include "serve/reply_task.h"

#include "base/stopwatch.h"
#include "serve/documents.h"

namespace plimsoll::serve {
namespace {

class ReplyTask final : public Task {
 public:
  ReplyTask(wire::Job job, Admission::Ticket ticket, std::shared_ptr<Outbox> outbox, Metrics& metrics)
      : job_(std::move(job)), ticket_(std::move(ticket)), outbox_(std::move(outbox)), metrics_(metrics) {
    const auto lock = outbox_->lock_writer();
    outbox_->send(job_.reply->begin());
    outbox_->set_filler([this] { return job_.reply->keep_alive(); });
  }

  ReplyTask(const ReplyTask&) = delete;
  ReplyTask& operator=(const ReplyTask&) = delete;

  // In this order: the memory is free before its place is, and the place before the client can send its next request.
  ~ReplyTask() override {
    usage_.running_seconds = admitted_.seconds() - queue_seconds_;
    metrics_.count_usage(usage_);
    end_keep_alives();
    job_ = {};
    ticket_.reset();
    outbox_->close(ending_);
  }

  std::span<const Token> prompt() const override { return job_.prompt; }
  int stable_tokens() const override { return job_.stable_tokens; }
  std::string_view cache_scope() const override { return job_.cache_scope; }
  const SamplingOptions& sampling() const override { return job_.sampling; }
  bool is_abandoned() const override { return outbox_->is_abandoned(); }
  bool catch_up() override { return outbox_->catch_up(); }

  void start(int cached_tokens) override {
    usage_.cached_tokens = cached_tokens;
    queue_seconds_ = admitted_.seconds();
  }

  void constrain(std::span<float> logits) override {
    const auto lock = outbox_->lock_writer();
    job_.reply->constrain(logits);
  }

  bool accept(Token token, std::span<const float> logits) override {
    if (usage_.generated_tokens++ == 0) {
      first_token_seconds_ = admitted_.seconds();
      metrics_.count_first_token(first_token_seconds_);
    }
    const auto lock = outbox_->lock_writer();
    outbox_->send(job_.reply->accept(token, logits));
    return !job_.reply->done();
  }

  void finish(const GenerateProfile& profile) override {
    end_keep_alives();
    std::string last =
        job_.reply->finish({static_cast<int>(usage_.cached_tokens),
                            timings_document(profile, 1000 * queue_seconds_, 1000 * first_token_seconds_)});
    outbox_->set_status(job_.reply->status());
    outbox_->send(std::move(last));
    usage_.has_ended = true;
    ending_ = Outbox::State::kEnded;
  }

  void abort(int status, const Error& error) override {
    end_keep_alives();
    outbox_->set_status(status);
    outbox_->send(job_.reply->abort(status, error.code(), error.what()));
    usage_.has_ended = true;
    // Clients try again after a 503 or a broken connection, and not after a plain 200 with an error in its body.
    const bool is_too_late_to_ask_for_retry = status == 503 && !job_.stream && outbox_->was_kept_alive();
    ending_ = is_too_late_to_ask_for_retry ? Outbox::State::kCut : Outbox::State::kEnded;
  }

 private:
  void end_keep_alives() {
    const auto lock = outbox_->lock_writer();
    outbox_->set_filler({});
  }

  wire::Job job_;
  Admission::Ticket ticket_;
  std::shared_ptr<Outbox> outbox_;
  Metrics& metrics_;
  Outbox::State ending_ = Outbox::State::kCut;
  Usage usage_;
  Stopwatch admitted_;
  double queue_seconds_ = 0;
  double first_token_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Task> make_reply_task(wire::Job job, Admission::Ticket ticket, std::shared_ptr<Outbox> outbox,
                                      Metrics& metrics) {
  return std::make_unique<ReplyTask>(std::move(job), std::move(ticket), std::move(outbox), metrics);
}

}  // namespace plimsoll::serve
