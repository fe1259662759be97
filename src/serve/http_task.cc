#include "serve/http_task.h"

#include "base/stopwatch.h"
#include "generate/reply_task.h"
#include "serve/documents.h"

namespace plimsoll::serve {
namespace {

class HttpTask final : public ReplyTask {
 public:
  HttpTask(std::unique_ptr<protocol::HttpReply> reply, Admission::Ticket ticket, std::shared_ptr<Outbox> outbox,
           Metrics& metrics)
      : reply_(std::move(reply)), ticket_(std::move(ticket)), outbox_(std::move(outbox)), metrics_(metrics) {
    const auto lock = outbox_->lock_writer();
    outbox_->send(reply_->begin());
    outbox_->set_filler([this] { return reply_->keep_alive(); });
  }
  HttpTask(const HttpTask&) = delete;
  HttpTask& operator=(const HttpTask&) = delete;

  // In this order: the memory is free before its place is, and the place before the client can send its next request.
  ~HttpTask() override {
    metrics_.count_usage({has_ended_, static_cast<uint64_t>(usage.cached_tokens), generated_tokens_,
                          admitted_.seconds() - queue_seconds_});
    end_keep_alives();
    free_sampler();
    reply_.reset();
    ticket_.reset();
    outbox_->close(ending_);
  }

  bool is_abandoned() const override { return outbox_->is_abandoned(); }
  bool flush() override { return outbox_->catch_up(); }

  void start() override {
    queue_seconds_ = admitted_.seconds();
    ReplyTask::start();
  }

  std::optional<Token> next_token(std::span<float> logits, std::span<const Token> text) override {
    const auto lock = outbox_->lock_writer();
    return ReplyTask::next_token(logits, text);
  }

  void finish() override {
    end_keep_alives();
    std::string last = reply_->finish(usage.cached_tokens,
                                      timings_document(usage, 1000 * queue_seconds_, 1000 * first_token_seconds_));
    end_with(reply_->status(), std::move(last));
  }

  void abort(const Error& error) override {
    end_keep_alives();
    const int status = error.code() == "shutting_down" ? 503 : error.kind() == ErrorKind::kUsage ? 400 : 500;
    end_with(status, reply_->abort(status, error));
    // Clients try again after a 503 or a broken connection, and not after a plain 200 with an error in its body.
    if (status == 503 && !reply_->streams() && outbox_->was_kept_alive()) ending_ = Outbox::State::kCut;
  }

 private:
  chat::Reply& reply() const override { return reply_->reply(); }

  void on_token(Token /*token*/) override {
    if (generated_tokens_++ == 0) {
      first_token_seconds_ = admitted_.seconds();
      metrics_.count_first_token(first_token_seconds_);
    }
    outbox_->send(reply_->take());
  }

  void end_keep_alives() {
    const auto lock = outbox_->lock_writer();
    outbox_->set_filler({});
  }

  void end_with(int status, std::string last) {
    outbox_->set_status(status);
    outbox_->send(std::move(last));
    has_ended_ = true;
    ending_ = Outbox::State::kEnded;
  }

  std::unique_ptr<protocol::HttpReply> reply_;
  Admission::Ticket ticket_;
  std::shared_ptr<Outbox> outbox_;
  Metrics& metrics_;
  Outbox::State ending_ = Outbox::State::kCut;
  bool has_ended_ = false;
  uint64_t generated_tokens_ = 0;
  Stopwatch admitted_;
  double queue_seconds_ = 0;
  double first_token_seconds_ = 0;
};

}  // namespace

std::shared_ptr<Task> make_http_task(std::unique_ptr<protocol::HttpReply> reply, Admission::Ticket ticket,
                                     std::shared_ptr<Outbox> outbox, Metrics& metrics) {
  return std::make_shared<HttpTask>(std::move(reply), std::move(ticket), std::move(outbox), metrics);
}

}  // namespace plimsoll::serve
