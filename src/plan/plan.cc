#include "plan/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/units.h"
#include "plan/draft_notes.h"
#include "plan/largest_that.h"
#include "plan/quality.h"
#include "plan/ranking.h"
#include "plan/sizing.h"
#include "plan/streaming_plan.h"
#include "plan/system_limits.h"
#include "program/tuning.h"

namespace plimsoll {
namespace {

constexpr int kUsefulContext = 8192;
constexpr int kLeastChosenContext = 256;
/// Past this a longer chunk saves no unpacking worth having, and its activations leave the CPU's cache.
constexpr int kBestChunk = 256;
/// Each expert sees only a few of a chunk's tokens, so it takes more to pay for reading them all.
constexpr int kBestChunkWithExperts = 512;
constexpr int kLeastChunk = 32;

using Level = Finding::Level;

int power_of_two_for(int count) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(count))); }

int best_chunk_for(const ModelSpec& spec) {
  for (const Layer& layer : spec.layers) {
    for (const Block& block : layer.blocks) {
      if (std::holds_alternative<Experts>(block.operation)) return kBestChunkWithExperts;
    }
  }
  return kBestChunk;
}

/// LongRoPE's long factors change the answers to short prompts too, so they are used only when needed.
int useful_context_for(const ModelSpec& spec) {
  const int short_context = spec.ropes.empty() ? 0 : spec.ropes[0].short_context;
  return short_context > 0 ? std::min(short_context, kUsefulContext) : kUsefulContext;
}

class Planner {
 public:
  Planner(const std::shared_ptr<const ModelSpec>& spec, const Device& device, const BackendTraits& backend,
          const RuntimeNeeds& runtime, const PlanRequest& request)
      : spec_(spec),
        device_(device),
        backend_(backend),
        runtime_(runtime),
        request_(request),
        best_chunk_(request.tuning && request.tuning->chunk > 0 ? request.tuning->chunk : best_chunk_for(*spec)),
        mappable_(mappable_bytes(device, runtime, request)) {}

  Plan plan() {
    check_context();
    check_mode(*spec_, request_.mode);
    notes_ = spec_->findings;
    budget_ = choose_budget();
    const std::vector<int> contexts = candidate_contexts();
    Plan plan = request_.chunk ? replay(contexts.front(), *request_.chunk) : best_among(contexts);
    explain_choices(plan, contexts.front());
    plan.alternatives = alternatives_to(plan);
    const int context = plan.program.config.context;
    PlanRequest as_planned = request_;
    if (plan.fits) as_planned.mode = plan.program.config.streaming.mode;
    plan.largest_context =
        largest_context(as_planned, std::clamp(spec_->trained_context, context, PlanRequest::kLargestContext));
    plan.most_sequences = most_sequences(as_planned, context);
    if (!plan.fits) {
      explain_shortfall(plan);
    } else if (std::optional<Finding> lack = exceeded_limit(plan.program, device_, runtime_, request_)) {
      plan.fits = false;
      notes_.push_back(*std::move(lack));
    }
    plan.draft = request_.draft;
    plan.explanation = std::move(notes_);
    explain_drafting(plan);
    return plan;
  }

 private:
  template <class... Args>
  void note(Level level, const char* code, fmt::format_string<Args...> format, Args&&... args) {
    notes_.push_back({level, code, fmt::format(format, std::forward<Args>(args)...)});
  }

  void check_context() const {
    const bool is_hard_limit = spec_->position_embedding != kNoWeight;
    const int context = request_.context.value_or(spec_->trained_context);
    if (is_hard_limit && context > spec_->trained_context) {
      fail(ErrorKind::kUsage, "context_too_long", "this model has only {0} positions; use --ctx {0} or less",
           spec_->trained_context);
    }
    if (request_.needed_context <= context) return;
    const bool can_raise = request_.needed_context <= spec_->trained_context || !is_hard_limit;
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "the input needs {} tokens of context, but {} is {}; shorten it{}", request_.needed_context,
         request_.context ? "--ctx" : "the model's trained context", context,
         can_raise ? fmt::format(" or pass --ctx {}", request_.needed_context) : "");
  }

  uint64_t choose_budget() {
    const uint64_t available = device_.available_bytes;
    const uint64_t reserve = excess_of(reserve_of(available + device_.beyond_limit_bytes), device_.beyond_limit_bytes);
    if (request_.budget_bytes.value_or(available - reserve) > mappable_) {
      note(request_.budget_bytes ? Level::kWarning : Level::kInfo, "budget_limited",
           "the budget is {}, which is all that {} leaves", format_bytes(mappable_), device_.room.bytes->limit);
      return mappable_;
    }
    if (request_.budget_bytes) {
      if (*request_.budget_bytes > available) {
        note(Level::kWarning, "budget_above_available", "--memory {} is more than the {} available now ({})",
             format_bytes(*request_.budget_bytes), format_bytes(available), device_.available_source);
      }
      return *request_.budget_bytes;
    }
    note(Level::kInfo, "budget", "the budget is the {} available now ({}), less a reserve of {}; --memory sets it",
         format_bytes(available), device_.available_source, format_bytes(reserve));
    return available - reserve;
  }

  /// Longest first. Powers of two, so that a little more or less free memory seldom changes the choice.
  std::vector<int> candidate_contexts() const {
    if (request_.context) return {*request_.context};
    if (request_.only_needed_context) return {request_.needed_context};
    const int least = std::max(kLeastChosenContext, request_.needed_context);
    const int most = std::max({useful_context_for(*spec_), request_.wanted_context, least});
    std::vector<int> contexts = {std::min(spec_->trained_context, power_of_two_for(most))};
    if (request_.stated_context && *request_.stated_context >= std::max(1, request_.needed_context))
      contexts = {std::min({*request_.stated_context, spec_->trained_context, PlanRequest::kLargestContext})};
    while (contexts.back() > least) contexts.push_back(std::max(least, power_of_two_for(contexts.back()) / 2));
    return contexts;
  }

  static bool may_be_resident(const PlanRequest& request) {
    return request.mode.value_or(WeightMode::kResident) == WeightMode::kResident;
  }

  Streaming least_streaming() const {
    return {.mode = streaming_mode_of(*spec_),
            .read_depth = request_.read_depth,
            .keeps_vocabulary = request_.draft.model && request_.draft.model->hidden_input};
  }

  StreamingSearch streaming_search() const {
    const auto size = [this](int context, int chunk, int snapshots, const Streaming& streaming) {
      return evaluate(request_, context, chunk, snapshots, streaming);
    };
    return {request_, size, least_streaming(), kLeastChunk, best_chunk_for(*spec_)};
  }

  Plan replay(int context, int chunk) const {
    return may_be_resident(request_) ? evaluate(request_, context, chunk, request_.snapshots)
                                     : streaming_search().filled(context, chunk, request_.snapshots);
  }

  /// The disk is the last resort. If nothing fits, the smallest plan.
  Plan best_among(const std::vector<int>& contexts) const {
    if (!may_be_resident(request_)) return streaming_search().best(contexts);
    const uint64_t resident_peak = evaluate(request_, contexts.back()).memory.peak_bytes;
    if (resident_peak <= budget_ || request_.mode) return first_that_fits(contexts);
    Plan streamed = streaming_search().best(contexts);
    if (streamed.memory.peak_bytes < resident_peak) return streamed;
    return evaluate(request_, contexts.back());
  }

  /// What is given up first: a little prefill speed, then resuming a chat, and last what the model can see.
  Plan first_that_fits(const std::vector<int>& contexts) const {
    for (const int context : contexts) {
      if (!evaluate(request_, context).fits) continue;
      for (int snapshots = request_.snapshots; snapshots >= 0; --snapshots) {
        for (int chunk = best_chunk_; chunk >= kLeastChunk; chunk /= 2) {
          if (Plan plan = evaluate(request_, context, chunk, snapshots); plan.fits) return plan;
        }
      }
    }
    return evaluate(request_, contexts.back());
  }

  Plan evaluate(const PlanRequest& request, int context, int chunk = kLeastChunk, int snapshots = 0,
                const Streaming& streaming = {}) const {
    RunConfig config{.context = context,
                     .parallel = request.parallel,
                     .threads = request.threads.value_or(device_.threads),
                     .kv = request.kv.value_or(KvType::kF16),
                     .chunk = static_cast<int>(std::min<int64_t>(chunk, int64_t{context} * request.parallel))};
    config.draft_tokens = std::min(config.chunk - 1, request.draft.most_tokens());
    config.logit_rows =
        std::min(config.chunk, std::max({request.logit_rows, request.parallel, config.draft_tokens + 1}));
    config.snapshots = snapshots * request.parallel;
    config.streaming = streaming;
    config.tuning = request.tuning;
    config.devices = {&backend_};
    RuntimeNeeds runtime = runtime_;
    if (request.work_bytes) runtime.held_bytes += request.work_bytes(config);
    Plan plan = size_plan(lower(spec_, config, request.draft.model), device_, runtime, request.needed_context);
    plan.budget_bytes = budget_;
    plan.fits = plan.is_within_budget();
    return plan;
  }

  bool can_fit(const PlanRequest& request, int context) const {
    if (may_be_resident(request) && evaluate(request, context).fits) return true;
    return request.mode != WeightMode::kResident && evaluate(request, context, kLeastChunk, 0, least_streaming()).fits;
  }

  /// `most` itself, or a multiple of the least context that the planner would choose.
  int largest_context(const PlanRequest& request, int most) const {
    const auto context = [&](int steps) { return std::min(most, steps * kLeastChosenContext); };
    return context(largest_that(static_cast<int>(ceil_div(most, kLeastChosenContext)),
                                [&](int steps) { return can_fit(request, context(steps)); }));
  }

  int most_sequences(PlanRequest request, int context) const {
    return largest_that(PlanRequest::kMostSequences, [&](int sequences) {
      request.parallel = sequences;
      return can_fit(request, context);
    });
  }

  void explain_choices(const Plan& plan, int longest_context) {
    const RunConfig& config = plan.program.config;
    if (config.context > spec_->trained_context) {
      note(Level::kWarning, "context_beyond_training", "the model was trained on {} tokens, and may ramble beyond them",
           spec_->trained_context);
    }
    if (!plan.fits) return;
    const bool is_resident = config.streaming.mode == WeightMode::kResident;
    if (!is_resident) explain_streaming(plan, evaluate(request_, config.context).memory.peak_bytes, notes_);
    if (!is_resident && config.streaming.room_bytes < request_.room_bytes.value_or(0)) {
      note(Level::kWarning, "less_room", "this command's budget leaves {} less for weights than the saved plan had",
           format_bytes(*request_.room_bytes - config.streaming.room_bytes));
    }
    if (config.context < longest_context && !is_resident) {
      note(config.context < kWorkingContext ? Level::kWarning : Level::kInfo, "context",
           "a context of {} tokens was chosen, to leave memory for weights; --ctx sets it", config.context);
    } else if (config.context < longest_context) {
      note(Level::kWarning, "context", "a context of {} tokens was chosen, since {} would need {}; --ctx sets it",
           config.context, longest_context, format_bytes(evaluate(request_, longest_context).memory.peak_bytes));
    } else if (!request_.context && !request_.only_needed_context) {
      note(Level::kInfo, "context", "a context of {} tokens was chosen, of the model's {}; --ctx sets it",
           config.context, spec_->trained_context);
    }
    if (is_resident && !request_.chunk && config.chunk < std::min(best_chunk_, config.context)) {
      note(Level::kInfo, "chunk", "prompts are read {} tokens at a time rather than {}, to save memory", config.chunk,
           best_chunk_);
    }
    if (plan.program.needs_snapshots() && request_.snapshots > 0) {
      note(config.snapshots == 0 ? Level::kWarning : Level::kInfo, "snapshots",
           "this model's state cannot rewind, so a chat resumes from snapshots; the plan has room for {}",
           config.snapshots);
    }
    if (!request_.threads) {
      note(Level::kInfo, "threads", "{} thread{}: {}; --threads sets it", config.threads,
           config.threads == 1 ? "" : "s", device_.threads_reason);
    } else if (config.threads > device_.logical_cpus) {
      note(Level::kWarning, "threads", "{} threads on {} CPUs will be no faster than {}", config.threads,
           device_.logical_cpus, device_.threads);
    }
    if (std::optional<Finding> cost = kv_note(request_.kv)) notes_.push_back(*std::move(cost));
  }

  /// Shortest first, with the plan itself among them.
  std::vector<Alternative> alternatives_to(const Plan& plan) const {
    std::vector<Alternative> alternatives = {{plan.program.config, plan.memory.peak_bytes, plan.fits}};
    const int most = std::min(spec_->trained_context, PlanRequest::kLargestContext);
    for (int context = 2048, last = 0; last < most; context *= 4) {
      last = std::min(context, most);
      if (last == plan.program.config.context) continue;
      const Plan other = best_among({last});
      alternatives.push_back({other.program.config, other.memory.peak_bytes, other.fits});
    }
    std::ranges::sort(alternatives, {}, [](const Alternative& each) { return each.config.context; });
    return alternatives;
  }

  /// Each flag that would be enough by itself; failing that, all of them together.
  std::string smallest_changes(const Plan& plan) const {
    if (request_.chunk) return "plan again without --plan";
    const int context = plan.program.config.context;
    const auto is_enough = [&](int shorter) { return shorter >= std::max(1, request_.needed_context); };
    PlanRequest lean = request_;
    const bool is_f32 = request_.kv == KvType::kF32;

    std::vector<std::string> flags;
    for (const KvType kv : {KvType::kF16, KvType::kQ8_0, KvType::kQ4_0}) {
      lean.kv = kv;
      if (flags.empty() && can_fit(lean, context)) flags.push_back(fmt::format("--kv {}", name_of(kv)));
    }
    PlanRequest any_mode = request_;
    any_mode.mode.reset();
    if (request_.mode && can_fit(any_mode, context)) {
      flags.push_back(fmt::format(
          "--mode {}", name_of(may_be_resident(request_) ? streaming_mode_of(*spec_) : WeightMode::kResident)));
    }
    if (is_enough(plan.largest_context)) flags.push_back(fmt::format("--ctx {}", plan.largest_context));
    if (plan.most_sequences > 0) flags.push_back(fmt::format("--parallel {}", plan.most_sequences));
    if (!flags.empty()) return fmt::format("use {}", fmt::join(flags, " or "));

    lean.parallel = 1;
    lean.kv = is_f32 ? KvType::kF16 : request_.kv;
    const int shorter = largest_context(lean, context);
    if (!is_enough(shorter)) return "use a smaller model or quantization";
    return fmt::format("use --ctx {}{}{}", shorter, is_f32 ? " --kv f16" : "",
                       request_.parallel > 1 ? " --parallel 1" : "");
  }

  void explain_shortfall(const Plan& plan) {
    const uint64_t peak = plan.memory.peak_bytes;
    const std::string more_memory =
        peak > mappable_ ? fmt::format("raise {} by {}{}", device_.room.bytes->limit,
                                       mappable_ == 0 ? "more than " : "", format_bytes(peak - mappable_))
                         : fmt::format("allow --memory {}M{}", ceil_div(peak, kMiB),
                                       peak > device_.available_bytes ? " (more than is available now)" : "");
    note(Level::kError, "does_not_fit",
         "{}the model needs {} with a context of {}, which is {} over the budget of {}; {}, or {}",
         plan.program.config.streaming.mode == WeightMode::kResident ? "" : "even with its weights left on the disk, ",
         format_bytes(peak), plan.program.config.context, format_bytes(peak - budget_), format_bytes(budget_),
         more_memory, smallest_changes(plan));
  }

  const std::shared_ptr<const ModelSpec>& spec_;
  const Device& device_;
  const BackendTraits& backend_;
  const RuntimeNeeds& runtime_;
  const PlanRequest& request_;
  int best_chunk_;
  uint64_t mappable_;
  uint64_t budget_ = 0;
  std::vector<Finding> notes_;
};

void check_range(const char* flag, int value, int most) {
  if (value < 1 || value > most) fail(ErrorKind::kUsage, "bad_value", "{} is {}; give 1 to {}", flag, value, most);
}

}  // namespace

void add_note(std::vector<Finding>& explanation, Finding note) {
  const bool ends_in_error = !explanation.empty() && explanation.back().level == Level::kError;
  explanation.insert(explanation.end() - (ends_in_error ? 1 : 0), std::move(note));
}

Plan make_plan(const std::shared_ptr<const ModelSpec>& spec, const Device& device, const BackendTraits& backend,
               const RuntimeNeeds& runtime, const PlanRequest& request) {
  check_range("--ctx", request.context.value_or(1), PlanRequest::kLargestContext);
  check_range("--threads", request.threads.value_or(1), PlanRequest::kMostThreads);
  check_range("--parallel", request.parallel, PlanRequest::kMostSequences);
  return Planner(spec, device, backend, runtime, request).plan();
}

}  // namespace plimsoll
