#include "serve/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/stopwatch.h"

namespace plimsoll::serve {
namespace {

void add_pass(PhaseProfile& sum, const PhaseProfile& pass, int own_tokens) {
  sum.tokens += own_tokens;
  sum.expert_hits += pass.expert_hits;
  sum.expert_misses += pass.expert_misses;
  for (const auto part : {&PhaseProfile::gemm_attn, &PhaseProfile::gemm_ffn, &PhaseProfile::gemm_lm_head,
                          &PhaseProfile::attention, &PhaseProfile::io_wait, &PhaseProfile::other}) {
    (sum.*part).ms += (pass.*part).ms;
    (sum.*part).bytes += (pass.*part).bytes;
    (sum.*part).operations += (pass.*part).operations;
  }
}

}  // namespace

Scheduler::Scheduler(Engine& engine, std::function<void()> on_output)
    : engine_(engine), config_(engine.program().config), on_output_(std::move(on_output)), cache_(engine) {
  tokens_.reserve(config_.chunk);
}

void Scheduler::submit(std::unique_ptr<Task> task) {
  {
    const std::lock_guard lock(mutex_);
    arrivals_.push_back(std::move(task));
  }
  wake();
}

void Scheduler::wake() {
  const std::lock_guard lock(mutex_);
  is_woken_ = true;
  changed_.notify_one();
}

void Scheduler::close(bool at_once) {
  const std::lock_guard lock(mutex_);
  is_closed_ = is_woken_ = true;
  is_aborted_ = is_aborted_ || at_once;
  changed_.notify_one();
}

void Scheduler::run() {
  try {
    while (true) {
      const bool has_worked = step();
      std::unique_lock lock(mutex_);
      if (is_aborted_ || (is_closed_ && arrivals_.empty() && waiting_.empty() && running_.empty())) break;
      changed_.wait(lock, [&] { return has_worked || is_woken_; });
      is_woken_ = false;
    }
  } catch (const Error& error) {
    // Its own message may name local files, so that goes only to whoever runs the server.
    abort_all(500, {error.kind(), std::string(error.code()), "the server has failed; its log has the cause"});
    throw;
  }
  abort_all(503, {ErrorKind::kFailed, "shutting_down", "the server was stopped; send the request again later"});
}

void Scheduler::abort_all(int status, const Error& error) {
  take_arrivals();
  for (const std::unique_ptr<Task>& task : waiting_) task->abort(status, error);
  for (const Running& each : running_) {
    if (each.stage != Stage::kEnded) each.task->abort(status, error);
  }
  waiting_.clear();
  running_.clear();
  running_count_ = 0;
  on_output_();
}

bool Scheduler::step() {
  take_arrivals();
  retire();
  admit();
  running_count_ = static_cast<int>(running_.size());
  on_output_();
  fill_batch();
  if (members_.empty()) return false;
  const Stopwatch stopwatch;
  run_batch();
  busy_seconds_ = busy_seconds_ + stopwatch.seconds();
  ++passes_;
  return true;
}

/// A fault in one task ends that task alone.
template <class Work>
void Scheduler::attempt(Running& member, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    member.task->abort(error.kind() == ErrorKind::kUsage ? 400 : 500, error);
  } catch (const std::exception& error) {
    member.task->abort(500, {ErrorKind::kFailed, "internal_error", printable(error.what()) + "; please report this"});
  }
  member.stage = Stage::kEnded;
}

void Scheduler::take_arrivals() {
  const std::lock_guard lock(mutex_);
  waiting_.splice(waiting_.end(), arrivals_);
}

/// A task keeps its sequence until its last output has been passed on, since the plan counts that output with it.
void Scheduler::retire() {
  waiting_.remove_if([](const std::unique_ptr<Task>& task) { return task->is_abandoned(); });
  running_.remove_if([&](Running& each) {
    each.is_ready = each.task->catch_up();
    if (each.stage == Stage::kAnswered && each.is_ready) {
      attempt(each, [&] { each.task->finish(GenerateProfile::from_phases(each.prefill, each.decode)); });
      each.stage = Stage::kEnded;
      each.is_ready = each.task->catch_up();
    }
    const bool leaves = each.task->is_abandoned() || (each.stage == Stage::kEnded && each.is_ready);
    if (leaves) cache_.release(each.sequence);
    return leaves;
  });
}

void Scheduler::admit() {
  const int most = std::min(config_.parallel, config_.logit_rows);
  for (auto next = waiting_.begin(); next != waiting_.end() && std::ssize(running_) < most;) {
    Task& task = **next;
    const ScopedPrompt prompt{task.cache_scope(), task.prompt()};
    if (should_wait_for_prefix(prompt)) {
      ++next;
      continue;
    }
    const int sequence = cache_.claim(prompt, task.stable_tokens());
    task.start(static_cast<int>(cache_.tokens(sequence).size()));
    running_.push_back({std::move(*next), Sampler(engine_.program().spec->vocabulary, task.sampling()), sequence});
    next = waiting_.erase(next);
  }
}

/// Whether a running task is about to compute the start of this prompt.
bool Scheduler::should_wait_for_prefix(const ScopedPrompt& prompt) {
  const int reusable = cache_.reusable(prompt);
  for (const Running& each : running_) {
    if (each.stage != Stage::kPrefill || !each.is_ready || each.task->cache_scope() != prompt.scope) continue;
    const int shared = shared_length(each.task->prompt(), prompt.tokens.first(prompt.tokens.size() - 1));
    const int64_t ahead = shared - std::ssize(cache_.tokens(each.sequence));
    // Not if another sequence already holds most of what it would wait for.
    if (shared < PrefixCache::kWorthSharing || ahead <= 0 || ahead > 2 * (shared - reusable)) continue;
    cache_.expect_branch(each.sequence, shared);
    return true;
  }
  return false;
}

std::span<const Token> Scheduler::rest_of_prompt(const Running& member) const {
  return member.task->prompt().subspan(cache_.tokens(member.sequence).size());
}

void Scheduler::add_span(Running& member, std::span<const Token> tokens, bool needs_logits) {
  members_.push_back(&member);
  spans_.push_back({member.sequence, static_cast<int>(cache_.tokens(member.sequence).size()),
                    static_cast<int>(tokens.size()), needs_logits ? 1 : 0});
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

void Scheduler::fill_batch() {
  members_.clear();
  spans_.clear();
  tokens_.clear();
  prefilling_.clear();
  for (Running& each : running_) {
    if (each.is_ready && each.stage == Stage::kDecode) add_span(each, {&each.sampled, 1}, true);
    if (each.is_ready && each.stage == Stage::kPrefill) prefilling_.push_back(&each);
  }
  // Prompts nearest their end go first, so that a short one does not wait minutes for a long one. In every other pass
  // the oldest stays in front, so that a long one is never starved.
  const int in_front = prefilling_.empty() ? 0 : static_cast<int>(passes_ % 2);
  std::stable_sort(prefilling_.begin() + in_front, prefilling_.end(), [&](const Running* a, const Running* b) {
    return rest_of_prompt(*a).size() < rest_of_prompt(*b).size();
  });
  for (Running* each : prefilling_) {
    const std::span<const Token> rest = rest_of_prompt(*each);
    const auto count =
        std::min<size_t>({rest.size(), config_.chunk - tokens_.size(), cache_.until_snapshot(each->sequence)});
    if (count > 0) add_span(*each, rest.first(count), count == rest.size());
  }
}

void Scheduler::run_batch() {
  PhaseProfile pass;
  engine_.forward({spans_, tokens_}, pass);
  std::span<const Token> tokens = tokens_;
  int row = 0;
  for (size_t i = 0; i < members_.size(); ++i) {
    Running& member = *members_[i];
    const Span& span = spans_[i];
    cache_.extend(span.sequence, tokens.first(span.tokens));
    tokens = tokens.subspan(span.tokens);
    PhaseProfile& profile = member.stage == Stage::kPrefill ? member.prefill : member.decode;
    add_pass(profile, pass, span.tokens);
    if (member.stage == Stage::kPrefill) computed_prompt_tokens_ += span.tokens;
    attempt(member, [&] { engine_.check_cache(span.sequence); });
    if (span.logit_rows > 0 && member.stage != Stage::kEnded) sample(member, engine_.logits(row), profile);
    row += span.logit_rows;
  }
}

void Scheduler::sample(Running& member, std::span<float> logits, PhaseProfile& profile) {
  const Stopwatch stopwatch;
  const std::span<const Token> history = cache_.tokens(member.sequence);
  attempt(member, [&] {
    member.task->constrain(logits);
    member.sampled = member.sampler.sample(logits, history);
    const bool goes_on = member.task->accept(member.sampled, logits) && std::ssize(history) < config_.context;
    member.stage = goes_on ? Stage::kDecode : Stage::kAnswered;
  });
  profile.other.ms += 1000 * stopwatch.seconds();
}

}  // namespace plimsoll::serve
