#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <span>

#include "base/stopwatch.h"
#include "engine/resident_weights.h"
#include "engine/state_store.h"
#include "os/arena.h"
#include "os/thread_pool.h"
#include "plimsoll/generate_profile.h"
#include "program/batch.h"

namespace plimsoll {

class WeightStream;

/// Throws kUsage for a token outside the model's vocabulary.
void check_tokens(const ModelSpec& spec, std::span<const Token> tokens);

/// Hears of each step as it ends, on the thread that called Engine::forward.
class StepObserver {
 public:
  /// `seconds` run from the end of the pass's previous step. `profile` is the pass's, with this step counted in.
  virtual void step_ended(const Step& step, std::span<const Span> spans, double seconds,
                          const PhaseProfile& profile) = 0;

 protected:
  ~StepObserver() = default;
};

/// Maps a Program's layout once, loads the weights into it, and runs its steps. A pass allocates nothing.
class Engine {
 public:
  /// With a `target`, `program` is its placed drafter, and shares its threads and its mapping.
  Engine(Program program, const Checkpoint& checkpoint, const KernelSet& kernels,
         const OnLoadProgress& on_progress = {}, const Engine* target = nullptr);

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  const Program& program() const { return program_; }
  /// How weights come from the disk during a pass: "io_uring", "threads" or "buffered". Empty if none do.
  std::string_view read_method() const;
  StateStore& state() { return state_; }

  /// For the passes that follow. Its threads are at most the program's.
  void retune(std::shared_ptr<const Tuning> tuning) { program_.config.tuning = std::move(tuning); }

  /// Null for none.
  void set_observer(StepObserver* observer) { observer_ = observer; }

  /// Each span continues its sequence. Adds the pass's time and work to `profile`. A pass that fails in its steps, as
  /// on a read error, leaves the state half written, so every later one throws the same error.
  void forward(const Batch& batch, PhaseProfile& profile);

  /// Appends any number of tokens to one sequence, a chunk at a time, with logits for the last `logit_rows` of them.
  void append(int sequence, std::span<const Token> tokens, int logit_rows, PhaseProfile& profile);

  /// Throws kBadModel, with the remedy, if the cache clipped a value among the sequence's first `length` tokens. What
  /// follows from them is then wrong, but the engine and its other sequences go on working.
  void check_cache(int sequence, int length) const;
  void check_cache(int sequence) const { check_cache(sequence, state_.length(sequence)); }

  /// A row of the last pass's logits, which the caller may overwrite.
  std::span<float> logits(int row) const { return row_of(program_.logits, row); }
  /// The same for Program::hidden.
  std::span<float> hidden(int row) const { return row_of(program_.hidden, row); }

 private:
  void check(const Batch& batch) const;
  void run_steps(const Batch& batch, Stopwatch& stopwatch, PhaseProfile& profile);
  std::span<float> row_of(const Buffer& buffer, int row) const;

  Program program_;
  const KernelSet& kernels_;
  std::optional<os::ThreadPool> own_pool_;
  std::optional<os::Arena> own_arena_;
  os::ThreadPool& pool_;
  os::Arena& arena_;
  std::unique_ptr<WeightStream> stream_;  ///< After the arena, which its reads fill. Null for resident weights.
  std::exception_ptr failure_;
  StateStore state_;
  std::vector<Span> spans_;  ///< A pass's own copy.
  StepObserver* observer_ = nullptr;
};

}  // namespace plimsoll
