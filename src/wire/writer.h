#pragma once

// From the parts of an answer to each API's events or body.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "wire/api.h"
#include "wire/request.h"

namespace plimsoll::wire {

struct Likelihood {
  std::string_view piece;
  float logprob;
};

struct TokenLogprobs {
  Likelihood chosen;
  std::vector<Likelihood> top;
};

enum class Ending : uint8_t { kEndOfTurn, kStopString, kToolCalls, kLength, kContextFull };

struct Summary {
  Ending ending = Ending::kEndOfTurn;
  std::string_view stop_string;
  int cached_tokens = 0;
  int output_tokens = 0;
  int reasoning_tokens = 0;
  std::string_view timings;

  bool was_cut() const { return ending == Ending::kLength || ending == Ending::kContextFull; }
};

/// What a reply says about its request.
struct Heading {
  Api api;
  std::string_view model;
  int prompt_tokens;
  const ReplyOptions& options;
};

class Writer {
 public:
  explicit Writer(const Heading& heading);
  virtual ~Writer() = default;

  virtual void begin() {}
  virtual void reasoning(std::string_view text) = 0;
  virtual void text(std::string_view text, std::span<const TokenLogprobs> logprobs) = 0;
  /// A call comes as its name, pieces of its arguments' JSON, and its end. In a stream, `finish` of a reply that was
  /// cut short, or `abort`, may come in place of the end.
  virtual void begin_call(std::string_view name) = 0;
  virtual void call_arguments(std::string_view json) = 0;
  virtual void end_call() = 0;
  virtual void finish(const Summary& summary) = 0;
  virtual void abort(int status, std::string_view code, std::string_view message);
  /// Writes something that changes nothing, so that the client keeps waiting. Only between `begin` and the end.
  /// JSON may have spaces between any two values, so a plain reply can be kept alive too.
  virtual void keep_alive() { out_ += streams() ? keep_alive_event(heading_.api) : " "; }

  /// The bytes of memory that a byte of JSON may come to take, in all its copies; 0 if it is sent and forgotten.
  virtual uint64_t copies() const { return streams() ? 0 : 6; }
  /// Likewise, for a byte of the alternatives among log-probabilities.
  virtual uint64_t logprob_copies() const { return copies(); }

  /// What has been written since the last time.
  std::string take() { return std::exchange(out_, {}); }

 protected:
  bool streams() const { return heading_.options.stream; }
  ClientTool client_tool(std::string_view shown_name) const;

  // A plain body with log-probabilities starts with them, so that they need not be kept. A short one is still sent
  // whole, and so can have an error's status.
  /// Sends `items` once there are many, after `opening` the first time.
  void pass_on_if_long(std::string_view opening, std::string& items);
  void pass_on(std::string_view opening, std::string& items);
  bool has_passed_on() const { return has_passed_on_; }
  /// After the last member of `logprobs`: the choice's other members, and the body's. Both are JSON objects.
  void close_body(std::string_view choice, std::string_view body);

  Heading heading_;
  std::string created_;  ///< Seconds since 1970.
  std::string out_;

 private:
  bool has_passed_on_ = false;
};

std::unique_ptr<Writer> make_chat_writer(const Heading& heading);
std::unique_ptr<Writer> make_completion_writer(const Heading& heading);
std::unique_ptr<Writer> make_response_writer(const Heading& heading);
std::unique_ptr<Writer> make_message_writer(const Heading& heading);

// What OpenAI's APIs share.
void append_logprobs(std::string& items, std::span<const TokenLogprobs> logprobs);
std::string completion_usage(const Heading& heading, const Summary& summary);
std::string finish_reason(const Summary& summary);

}  // namespace plimsoll::wire
