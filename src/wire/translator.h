#pragma once

// From a request's body to tokens, and from tokens to the bytes of its reply. No sockets and no scheduling.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "chat/chat_template.h"
#include "text/generation_defaults.h"
#include "text/sampler.h"
#include "text/tokenizer.h"
#include "wire/api.h"

namespace plimsoll::wire {

struct ServedModel {
  std::string name;
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;  ///< Without one, only /v1/completions works.
  std::vector<Token> stop_tokens;
  size_t vocabulary = 0;  ///< The length of a row of logits.
  int context = 0;
  SamplingOptions sampling;             ///< For what a request leaves out. Its seed is not used.
  std::optional<bool> enable_thinking;  ///< Likewise.
  GenerationDefaults defaults;
};

/// What the scheduler knows about a generation that has ended.
struct Outcome {
  int cached_tokens = 0;  ///< Of the prompt.
  std::string timings;    ///< A JSON object, or empty.
};

/// One reply as it is generated. For one thread at a time. The strings that it returns are server-sent events if the
/// request streams; if not, they are empty except that of `finish`, which is the whole JSON body.
class Reply {
 public:
  virtual ~Reply() = default;

  /// What can be sent before the prompt is computed.
  virtual std::string begin() = 0;
  /// What to send while nothing else is due. Only between `begin` and the end.
  virtual std::string keep_alive() = 0;
  /// Before sampling: applies the request's biases and penalties, and rules out what its schema or tools forbid.
  virtual void constrain(std::span<float> logits) = 0;
  /// After sampling, with the same row. Takes end-of-text tokens too.
  virtual std::string accept(Token token, std::span<const float> logits) = 0;
  /// Whether to stop: at an end-of-text token, a stop string, max_tokens or the end of the context.
  virtual bool done() const = 0;
  /// Before `done`, the reply says that it was cut short.
  virtual std::string finish(const Outcome& outcome) = 0;
  /// The HTTP status of what `finish` returned. It is an error if a call broke off, or the answer fails its schema.
  virtual int status() const = 0;
  /// Ends the reply with an error instead: the API's error event, or its error body.
  virtual std::string abort(int status, std::string_view code, std::string_view message) = 0;
};

struct Job {
  std::vector<Token> prompt;
  int stable_tokens = 0;  ///< How much of the prompt the next turn will start with too: the place for a snapshot.
  int max_tokens = 0;     ///< At least 1, and with the prompt at most the context.
  SamplingOptions sampling;
  bool stream = false;
  std::string cache_scope;
  std::vector<std::string> left_out_tools;  ///< Their types, for the log.
  uint64_t held_bytes = 0;                  ///< Until its first token: at most Translator::waiting_job_bytes.
  /// Null for count_tokens, which needs no model.
  std::unique_ptr<Reply> reply;
  std::string immediate_body;  ///< The answer when `reply` is null.
};

/// Immutable, so threads may share it. It must outlive its jobs.
class Translator {
 public:
  explicit Translator(ServedModel model);
  ~Translator();

  /// Throws Error for a request that is the client's fault (status 400), `context_length_exceeded` among them.
  /// Needs 512 KiB of stack.
  Job prepare(Api api, std::string_view body) const;

  /// What a translator holds, besides the tokenizer and the template.
  static uint64_t resident_bytes(size_t vocabulary);
  /// The most that one call of `prepare` holds at once, its result included and the body not. With it is the check of
  /// one finished answer, which another thread may be running.
  static uint64_t prepare_peak_bytes(uint64_t body_bytes, int context);
  /// The most that a Job holds until its first token.
  static uint64_t waiting_job_bytes(uint64_t body_bytes, int context);
  /// The most that it holds on top of that from then on, with the string that a call of its reply returns.
  static uint64_t running_job_bytes(size_t vocabulary, int context);

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace plimsoll::wire
