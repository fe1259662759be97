#include "wire/model_reply.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/fail.h"
#include "text/text_stream.h"
#include "wire/json_text.h"
#include "wire/limits.h"
#include "wire/writer.h"

namespace plimsoll::wire {
namespace {

constexpr float kImpossible = -std::numeric_limits<float>::infinity();
/// The memory that a byte of JSON takes on its way through a writer that keeps nothing.
constexpr uint64_t kPassingCopies = 12;
constexpr uint64_t kUsualTokenBytes = 6;
constexpr uint64_t kUsualLikelihoodBytes = 58 + 5 * kUsualTokenBytes;
constexpr uint64_t kBytesOfListedToken = 30;  // A completion lists each token, its offset and its own probability.
constexpr std::string_view kLogprobsRemedy =
    "ask for fewer tokens or alternatives, or use /v1/chat/completions, which has no such limit";
constexpr int kFaultStatus = 500;          // Clients try again on it, and another sample may well be right.
constexpr uint64_t kBytesOfNewPart = 512;  // The events that close one part of a reply and open the next.

std::unique_ptr<Writer> make_writer(const Heading& heading) {
  switch (heading.api) {
    case Api::kChat: return make_chat_writer(heading);
    case Api::kCompletions: return make_completion_writer(heading);
    case Api::kResponses: return make_response_writer(heading);
    default: return make_message_writer(heading);
  }
}

TokenLogprobs logprobs_of(Token chosen, std::span<const float> logits, size_t count, const Tokenizer& tokenizer) {
  const float highest = *std::ranges::max_element(logits);
  double total = 0;
  std::vector<Token> best;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    const float logit = logits[token];
    total += std::exp(logit - highest);
    if (count == 0 || logit == kImpossible || (best.size() == count && logit <= logits[best.back()])) continue;
    if (best.size() == count) best.pop_back();
    best.insert(std::ranges::find_if(best, [&](Token other) { return logits[other] < logit; }), token);
  }
  const auto likelihood = [&](Token token) {
    return Likelihood{tokenizer.piece(token), static_cast<float>(logits[token] - highest - std::log(total))};
  };
  TokenLogprobs result{likelihood(chosen)};
  for (const Token token : best) result.top.push_back(likelihood(token));
  return result;
}

uint64_t json_bytes(const TokenLogprobs& token) {
  const auto bytes = [](const Likelihood& one) {
    return 56 + json_string_of_bytes(one.piece).size() + 4 * one.piece.size();
  };
  uint64_t total = bytes(token.chosen);
  for (const Likelihood& other : token.top) total += bytes(other);
  return total;
}

struct Fault {
  std::string_view code;
  std::string message;
};

class ModelReply final : public Reply, Splitter::Sink {
 public:
  ModelReply(ReplySetup setup, const ServedModel& model, const grammar::TokenIndex& index)
      : setup_(std::move(setup)),
        model_(model),
        index_(index),
        writer_(make_writer({setup_.api, model.name, setup_.prompt_tokens, setup_.options})),
        splitter_(setup_.format, *this),
        until_stop_(setup_.options.stop_strings, 0) {
    check_room_for_logprobs();
  }

  std::string begin() override {
    writer_->begin();
    return writer_->take();
  }

  std::string keep_alive() override {
    writer_->keep_alive();
    return writer_->take();
  }

  void constrain(std::span<float> logits) override {
    const ReplyOptions& options = setup_.options;
    if (forced_.empty() && splitter_.is_reasoning() &&
        summary_.reasoning_tokens >= options.reasoning_budget.value_or(INT32_MAX)) {
      force(splitter_.end_of_thought());
    }
    if (!forced_.empty() && static_cast<size_t>(forced_.back()) < logits.size())
      return allow_only(forced_.back(), logits);
    for (const auto& [token, bias] : options.biases) logits[token] += bias;
    for (const auto& [token, count] : counts_) {
      logits[token] -= options.presence_penalty + options.frequency_penalty * static_cast<float>(count);
    }
    if (setup_.grammar) mask(logits);
  }

  std::string accept(Token token, std::span<const float> logits) override {
    if (ending_) return {};
    ++summary_.output_tokens;
    if (!forced_.empty()) forced_.pop_back();
    if (setup_.options.presence_penalty != 0 || setup_.options.frequency_penalty != 0) ++counts_[token];
    if (complete_at_dead_end_) {
      ending_ = *complete_at_dead_end_ ? Ending::kEndOfTurn : Ending::kLength;
    } else if (!std::ranges::binary_search(model_.stop_tokens, token)) {
      add(token, logits);
    } else if (!setup_.options.ignore_eos || setup_.grammar) {
      ending_ = Ending::kEndOfTurn;
    }
    if (is_closed() && !ending_) ending_ = Ending::kEndOfTurn;
    if (!ending_ && summary_.output_tokens >= setup_.max_tokens) {
      ending_ = setup_.options.max_tokens == setup_.max_tokens ? Ending::kLength : Ending::kContextFull;
    }
    return writer_->take();
  }

  bool done() const override { return ending_.has_value(); }

  std::string finish(const Outcome& outcome) override {
    matcher_.reset();
    summary_.ending = ending_.value_or(Ending::kLength);
    splitter_.push(whole_characters_.finish());
    splitter_.finish(summary_.was_cut());
    flush_answer();
    if (until_stop_.stopped()) {
      summary_.ending = Ending::kStopString;
      summary_.stop_string = met_stop_string();
    } else if (calls_ > 0 && !summary_.was_cut()) {
      summary_.ending = Ending::kToolCalls;
    } else if (!summary_.was_cut() && !fault_ && setup_.check.checks_answer()) {
      fail_on(setup_.check.answer_fault(checked_answer_));
    }
    if (fault_) return abort(kFaultStatus, fault_->code, fault_->message);
    summary_.cached_tokens = outcome.cached_tokens;
    summary_.timings = outcome.timings;
    writer_->finish(summary_);
    return writer_->take();
  }

  int status() const override { return fault_ ? kFaultStatus : 200; }

  std::string abort(int status, std::string_view code, std::string_view message) override {
    writer_->abort(status, code, message);
    return writer_->take();
  }

 private:
  static void allow_only(Token token, std::span<float> logits) {
    std::ranges::fill(logits, kImpossible);
    logits[token] = 0;
  }

  void force(std::string_view text) {
    forced_ = model_.tokenizer.encode(text);
    std::reverse(forced_.begin(), forced_.end());
  }

  grammar::Matcher& matcher() {
    if (!matcher_) matcher_ = std::make_unique<grammar::Matcher>(*setup_.grammar, index_);
    return *matcher_;
  }

  void mask(std::span<float> logits) {
    std::vector<std::pair<Token, float>> endings;
    // The grammar does not know whether a call in a thought is quoted.
    const ToolChoice choice = setup_.options.tool_choice;
    const bool lacks_call = (choice == ToolChoice::kRequired || choice == ToolChoice::kNamed) &&
                            splitter_.is_reasoning() && !splitter_.holds_call();
    for (const Token token : model_.stop_tokens) {
      if (matcher().is_complete() && !lacks_call && static_cast<size_t>(token) < logits.size())
        endings.emplace_back(token, logits[token]);
    }
    matcher().mask(logits);
    for (const auto& [token, logit] : endings) logits[token] = logit;
    if (std::ranges::any_of(logits, [](float logit) { return logit != kImpossible; })) return;
    // The model has no end token, or the text has run into the automaton's limits. The sampler still needs a token.
    complete_at_dead_end_ = matcher().is_complete();
    allow_only(0, logits);
  }

  uint64_t kept_of_logprobs(uint64_t json_bytes) const {
    return json_bytes * writer_->logprob_copies() +
           (setup_.api == Api::kCompletions ? kBytesOfListedToken * writer_->copies() : 0);
  }

  void check_room_for_logprobs() const {
    const ReplyOptions& options = setup_.options;
    if (!options.top_logprobs || !options.max_tokens) return;
    const uint64_t details = kUsualLikelihoodBytes * (1 + *options.top_logprobs);
    const uint64_t kept = kept_of_logprobs(details);
    const uint64_t most = kept == 0 ? UINT64_MAX
                                    : (most_reply_bytes(model_.context) - details * kPassingCopies) /
                                          (kept + kUsualTokenBytes * writer_->copies());
    if (std::cmp_less_equal(setup_.max_tokens, most)) return;
    fail(ErrorKind::kUsage, "reply_too_large",
         "this reply has room for about {} tokens with their log-probabilities; {}", most, kLogprobsRemedy);
  }

  /// False if the reply has no memory left for this token.
  bool pay_for(std::string_view piece, const std::optional<TokenLogprobs>& logprobs) {
    const uint64_t text = json_string_of_bytes(piece).size() - 2;
    const uint64_t details = logprobs ? json_bytes(*logprobs) : 0;
    // A call is kept until its end, and escaped twice.
    spent_ += setup_.check.checks_answer() ? 3 * text : 0;
    spent_ += splitter_.holds_call() ? 2 * text * (writer_->copies() + kPassingCopies)
                                     : text * writer_->copies() + (logprobs ? kept_of_logprobs(details) : 0);
    passing_bytes_ += details;
    return spent_ + (passing_bytes_ + text) * kPassingCopies <= most_reply_bytes(model_.context);
  }

  void add(Token token, std::span<const float> logits) {
    std::string_view piece = model_.tokenizer.piece(token);
    std::optional<TokenLogprobs> logprobs;
    if (setup_.options.top_logprobs && splitter_.is_answering()) {
      logprobs = logprobs_of(token, logits, *setup_.options.top_logprobs, model_.tokenizer);
    }
    const bool is_paid = pay_for(piece, logprobs);
    if (!is_paid && logprobs)
      fault_ = {"reply_too_large",
                fmt::format("the reply has no room for more log-probabilities; {}", kLogprobsRemedy)};
    if (!is_paid || (setup_.grammar && !matcher().advance(piece))) {
      ending_ = Ending::kLength;
      return;
    }
    if (logprobs) logprobs_.push_back(std::move(*logprobs));
    if (std::exchange(setup_.drops_first_space, false) && piece.starts_with(' ')) piece.remove_prefix(1);
    summary_.reasoning_tokens += splitter_.is_reasoning() ? 1 : 0;
    splitter_.push(whole_characters_.push(piece));
    if (!splitter_.is_answering()) drop_logprobs();
  }

  void drop_logprobs() {
    logprobs_.clear();
    passing_bytes_ = 0;
  }

  /// Whether nothing more may be sent.
  bool is_closed() const { return fault_ || has_extra_call_ || until_stop_.stopped() || has_broken_call_; }

  void fail_on(std::optional<std::string> schema_fault) {
    if (schema_fault) fault_ = {"schema_violation", std::move(*schema_fault)};
  }

  void pay_for_part(bool is_reasoning) {
    if (std::exchange(was_reasoning_, is_reasoning) != is_reasoning) spent_ += kBytesOfNewPart * writer_->copies();
  }

  void on_reasoning(std::string_view text) override {
    if (is_closed()) return;
    pay_for_part(true);
    flush_answer();
    if (!is_closed()) writer_->reasoning(text);
  }

  void on_answer(std::string_view text) override {
    if (is_closed()) return;
    pay_for_part(false);
    if (setup_.check.checks_answer()) checked_answer_ += text;
    unreleased_ += text;
    write_answer(until_stop_.push(text));
  }

  void on_partial_call(std::string_view name, std::string_view arguments) override {
    if (setup_.options.stream && admits_call()) send_call(name, arguments);
  }

  void on_call(std::string_view name, std::string_view arguments) override {
    if (!admits_call()) return;
    if (setup_.check.checks_call(name)) fail_on(setup_.check.call_fault(name, arguments));
    if (fault_) return;
    send_call(name, arguments);
    writer_->end_call();
    sent_arguments_.reset();
    ++calls_;
  }

  /// What has been streamed cannot become text again.
  void on_broken_call() override {
    if (!sent_arguments_) return;
    has_broken_call_ = true;
    if (summary_.was_cut()) return;
    fault_ = {"malformed_tool_call",
              "the model began a call of a tool, and did not finish it in a form that can be read; ask again"};
  }

  bool admits_call() {
    has_extra_call_ |= calls_ > 0 && !setup_.options.parallel_calls;
    if (!is_closed() && !sent_arguments_) flush_answer();
    return !is_closed();
  }

  void send_call(std::string_view name, std::string_view arguments) {
    if (!sent_arguments_) {
      drop_logprobs();
      spent_ += 2 * kBytesOfNewPart * writer_->copies();
      writer_->begin_call(name);
    }
    const size_t sent = sent_arguments_.value_or(0);
    if (arguments.size() > sent) writer_->call_arguments(arguments.substr(sent));
    sent_arguments_ = std::max(sent, arguments.size());
  }

  /// A stop string does not reach across a call or a thought.
  void flush_answer() { write_answer(until_stop_.finish()); }

  void write_answer(std::string_view text) {
    if (text.empty()) return;
    unreleased_.erase(0, text.size());
    writer_->text(text, logprobs_);
    drop_logprobs();
  }

  std::string_view met_stop_string() const {
    for (const std::string& stop : setup_.options.stop_strings) {
      if (unreleased_.starts_with(stop)) return stop;
    }
    return {};
  }

  ReplySetup setup_;
  const ServedModel& model_;
  const grammar::TokenIndex& index_;
  std::unique_ptr<Writer> writer_;
  std::unique_ptr<grammar::Matcher> matcher_;  ///< Made for the first token, so that a waiting request is small.

  TextStream whole_characters_{{}, 0};
  Splitter splitter_;
  TextStream until_stop_;  ///< Stop strings apply to the answer, and not to reasoning or calls.
  std::string unreleased_;
  std::string checked_answer_;
  bool was_reasoning_ = false;

  int calls_ = 0;
  std::optional<size_t> sent_arguments_;  ///< Set while a call is open in the stream.
  bool has_extra_call_ = false;
  bool has_broken_call_ = false;
  std::optional<Fault> fault_;

  std::vector<Token> forced_;  ///< The last comes first.
  std::map<Token, int> counts_;
  std::vector<TokenLogprobs> logprobs_;  ///< Of the tokens whose text is still held back.
  uint64_t spent_ = 0;
  uint64_t passing_bytes_ = 0;
  std::optional<bool> complete_at_dead_end_;  ///< Set once no token is allowed.
  std::optional<Ending> ending_;
  Summary summary_;
};

}  // namespace

std::unique_ptr<Reply> make_reply(ReplySetup setup, const ServedModel& model, const grammar::TokenIndex& index) {
  return std::make_unique<ModelReply>(std::move(setup), model, index);
}

}  // namespace plimsoll::wire
