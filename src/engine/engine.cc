#include "engine/engine.h"

#include <stdexcept>

#include "base/fail.h"
#include "base/stopwatch.h"
#include "engine/steps/pass.h"
#include "engine/streaming/weight_stream.h"
#include "program/cost.h"
#include "program/drafter_program.h"
#include "program/tuning.h"

namespace plimsoll {
namespace {

PartProfile& part_of(PhaseProfile& profile, Bucket bucket) {
  switch (bucket) {
    case Bucket::kGemmAttention: return profile.gemm_attn;
    case Bucket::kGemmFfn: return profile.gemm_ffn;
    case Bucket::kGemmHead: return profile.gemm_lm_head;
    case Bucket::kAttention: return profile.attention;
    case Bucket::kOther: break;
  }
  return profile.other;
}

class PartCounter final : public WorkSink {
 public:
  explicit PartCounter(PartProfile& part) : part_(part) {}

  void add(const Work& work) override {
    part_.bytes += work.bytes;
    part_.operations += work.operations;
  }

 private:
  PartProfile& part_;
};

}  // namespace

void check_tokens(const ModelSpec& spec, std::span<const Token> tokens) {
  for (const Token token : tokens) {
    if (token < 0 || token >= spec.vocabulary) {
      fail(ErrorKind::kUsage, "unknown_token", "token {} is outside the model's vocabulary; use ids from 0 to {}",
           token, spec.vocabulary - 1);
    }
  }
}

Engine::Engine(Program program, const Checkpoint& checkpoint, const KernelSet& kernels,
               const OnLoadProgress& on_progress, const Engine* target)
    : program_(std::move(program)),
      kernels_(kernels),
      pool_(target != nullptr ? target->pool_ : own_pool_.emplace(program_.config.threads)),
      arena_(target != nullptr ? target->arena_
                               : own_arena_.emplace(mapped_bytes(program_), pool_, program_.layout.weights.bytes)),
      state_(program_, arena_.data()) {
  spans_.reserve(program_.config.parallel);
  if (program_.config.streaming.mode != WeightMode::kResident) {
    stream_ = std::make_unique<WeightStream>(program_, checkpoint, arena_.data());
  }
  load_resident_weights(program_, checkpoint, arena_.data(), pool_, on_progress);
}

Engine::~Engine() = default;

std::string_view Engine::read_method() const { return stream_ ? stream_->method() : ""; }

void Engine::check(const Batch& batch) const {
  const RunConfig& config = program_.config;
  int64_t tokens = 0;
  int64_t logit_rows = 0;
  for (const Span& span : batch.spans) {
    const auto same_sequence = [&](const Span& other) { return other.sequence == span.sequence; };
    if (span.sequence < 0 || span.sequence >= config.parallel || span.position != state_.length(span.sequence) ||
        span.tokens < 1 || span.logit_rows < 0 || span.logit_rows > span.tokens ||
        std::any_of(batch.spans.data(), &span, same_sequence)) {
      throw std::invalid_argument("a span does not continue its sequence");
    }
    tokens += span.tokens;
    logit_rows += span.logit_rows;
  }
  if (tokens != std::ssize(batch.tokens) || tokens > config.chunk || logit_rows > config.logit_rows) {
    throw std::invalid_argument("a batch is not within its plan");
  }
  check_tokens(*program_.spec, batch.tokens);
}

void Engine::run_steps(const Batch& batch, Stopwatch& stopwatch, PhaseProfile& profile) {
  if (const Tuning* tuning = program_.config.tuning.get()) {
    const int tuned = batch.tokens.size() == 1 ? tuning->decode_threads : tuning->prefill_threads;
    const int threads = tuned > 0 ? tuned : program_.config.threads;
    if (threads != pool_.threads()) pool_.limit(threads);
  }
  if (stream_) stream_->begin_pass(std::ranges::any_of(batch.spans, &Span::logit_rows));
  spans_.assign(batch.spans.begin(), batch.spans.end());
  Pass pass{program_,      kernels_, pool_,
            stream_.get(), state_,   arena_.data(),
            batch.tokens,  spans_,   static_cast<int>(batch.tokens.size())};
  for (const Step& step : program_.steps) {
    if (pass.rows == 0) break;
    std::visit([&](const auto& operation) { execute(operation, pass); }, step.operation);
    PartProfile& part = part_of(profile, step.bucket);
    PartCounter counter(part);
    count_work(program_, step, batch.spans, counter);
    const double seconds = stopwatch.lap();
    part.ms += 1000 * (seconds - (stream_ ? stream_->report(profile) : 0));
    if (observer_ != nullptr) observer_->step_ended(step, batch.spans, seconds, profile);
  }
}

void Engine::forward(const Batch& batch, PhaseProfile& profile) {
  if (failure_) std::rethrow_exception(failure_);
  Stopwatch stopwatch;
  check(batch);
  for (const Span& span : batch.spans) state_.reserve(span.sequence, span.tokens);
  try {
    run_steps(batch, stopwatch, profile);
  } catch (...) {
    failure_ = std::current_exception();
  }
  try {
    // Nothing leaves a pass unchecked. A file that has changed is also the better account of a read that failed.
    if (stream_) stream_->check_files();
  } catch (const Error&) {
    failure_ = std::current_exception();
  }
  if (failure_) std::rethrow_exception(failure_);

  for (const Span& span : batch.spans) state_.commit(span.sequence, span.tokens);
  profile.tokens += batch.tokens.size();
}

void Engine::append(int sequence, std::span<const Token> tokens, int logit_rows, PhaseProfile& profile) {
  const int chunk = program_.config.chunk;
  while (!tokens.empty()) {
    const auto left = static_cast<int>(tokens.size());
    // The rows that need logits all go in the last batch.
    const int count = left <= chunk ? left : std::min(chunk, left - logit_rows);
    const Span span{sequence, state_.length(sequence), count, count == left ? logit_rows : 0};
    forward({{&span, 1}, tokens.first(count)}, profile);
    tokens = tokens.subspan(count);
  }
}

void Engine::check_cache(int sequence, int length) const {
  if (state_.first_clipped(sequence) >= length) return;
  fail(ErrorKind::kBadModel, "kv_overflow",
       "the {} attention cache overflows at token {}, where it saturates near 65,000, so the output would be wrong; "
       "use --kv f32",
       name_of(program_.config.kv), state_.first_clipped(sequence) + 1);
}

std::span<float> Engine::row_of(const Buffer& buffer, int row) const {
  std::byte* start = arena_.data() + program_.layout.scratch.offset + buffer.offset + row * buffer.stride;
  return {reinterpret_cast<float*>(start), static_cast<size_t>(buffer.width)};
}

}  // namespace plimsoll
