#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "serve/prefix_cache.h"
#include "serve/task.h"

namespace plimsoll::serve {

/// Continuous batching. Each pass of the engine has one token of every task that is answering, and fills the rest of
/// the chunk with prompts. Logits have the same bits in any batch, so nothing decided here changes an answer.
class Scheduler {
 public:
  /// `on_output` is called when tasks may have written or ended: once a pass, not once a token.
  Scheduler(Engine& engine, std::function<void()> on_output);

  // For any thread.
  void submit(std::unique_ptr<Task> task);
  /// A task has been abandoned, or its reader has made room.
  void wake();
  /// Lets `run` return once the tasks in hand have ended. With `at_once` they are aborted.
  void close(bool at_once);
  int running() const { return running_count_; }
  uint64_t passes() const { return passes_; }
  uint64_t computed_prompt_tokens() const { return computed_prompt_tokens_; }
  double busy_seconds() const { return busy_seconds_; }

  /// Works and waits until it is closed. If the engine fails, it aborts every task and throws.
  void run();
  /// At most one pass. False if there was nothing to compute.
  bool step();
  /// Ends every task with this error.
  void abort_all(int status, const Error& error);

 private:
  enum class Stage : uint8_t { kPrefill, kDecode, kAnswered, kEnded };

  struct Running {
    std::unique_ptr<Task> task;
    Sampler sampler;
    int sequence = 0;
    Stage stage = Stage::kPrefill;
    bool is_ready = true;  ///< Its reader keeps up.
    Token sampled = 0;     ///< Not yet in the sequence.
    PhaseProfile prefill;
    PhaseProfile decode;
  };

  template <class Work>
  void attempt(Running& member, const Work& work);
  void take_arrivals();
  void retire();
  void admit();
  bool should_wait_for_prefix(const ScopedPrompt& prompt);
  void fill_batch();
  void add_span(Running& member, std::span<const Token> tokens, bool needs_logits);
  std::span<const Token> rest_of_prompt(const Running& member) const;
  void run_batch();
  void sample(Running& member, std::span<float> logits, PhaseProfile& profile);

  Engine& engine_;
  const RunConfig& config_;
  std::function<void()> on_output_;
  PrefixCache cache_;
  std::list<std::unique_ptr<Task>> waiting_;
  std::list<Running> running_;  ///< Oldest first.

  // The batch.
  std::vector<Running*> members_;
  std::vector<Span> spans_;
  std::vector<Token> tokens_;
  std::vector<Running*> prefilling_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::unique_ptr<Task>> arrivals_;
  bool is_woken_ = false;
  bool is_closed_ = false;
  bool is_aborted_ = false;

  std::atomic<int> running_count_ = 0;
  std::atomic<uint64_t> passes_ = 0;
  std::atomic<uint64_t> computed_prompt_tokens_ = 0;
  std::atomic<double> busy_seconds_ = 0;
};

}  // namespace plimsoll::serve
