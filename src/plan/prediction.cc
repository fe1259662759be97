#include "plan/prediction.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "program/cost.h"

namespace plimsoll {
namespace {

using RateOf = std::function<double(const Probe&)>;

/// The seconds that a series of batches takes, by what limits them.
class Clock final : public WorkSink {
 public:
  Clock(const Program& program, uint64_t working_set, RateOf rate)
      : program_(program), working_set_(working_set), rate_(std::move(rate)) {}

  /// Counts `times` batches of that span of each sequence, and returns their seconds.
  double run(const Span& span, double times, int sequences = 1) {
    const std::vector<Span> spans(sequences, span);
    const double before = total();
    times_ = times;
    for (const Step& step : program_.steps) {
      const double before_step = total();
      count_work(program_, step, spans, *this);
      by_bucket_[static_cast<int>(step.bucket)] += total() - before_step;
    }
    return total() - before;
  }

  /// The seconds counted since the last call.
  BucketSeconds take_buckets() { return std::exchange(by_bucket_, {}); }

  void add(const Work& work) override {
    const auto seconds = [&](uint64_t amount, Probe::Kind kind, uint64_t working_set = Probe::kLeastBytes) {
      return times_ * static_cast<double>(amount) / rate_({kind, work.type, working_set, work.head_width, work.group});
    };
    switch (work.kind) {
      case Work::Kind::kMatmul:
        // With several tokens a panel is read and unpacked first, and multiplied after, so the two times add.
        memory_ += seconds(work.bytes, Probe::Kind::kMatmulStream, working_set_);
        if (work.tokens > 1) compute_ += seconds(work.operations, Probe::Kind::kMatmulTiled);
        break;
      case Work::Kind::kAttention:
        attention_ += std::max(seconds(work.bytes, Probe::Kind::kAttentionStream, working_set_),
                               seconds(work.operations, Probe::Kind::kAttentionTiled));
        break;
      case Work::Kind::kRecurrence:
        memory_ += seconds(work.bytes / 2, Probe::Kind::kRead, working_set_);  // The writes drain behind other work.
        attention_ += seconds(work.operations, Probe::Kind::kRecurrence);
        break;
      case Work::Kind::kRows:
        compute_ += seconds(work.operations, Probe::Kind::kRows) / std::min(work.tokens, program_.choices.threads);
        break;
    }
  }

  const char* bottleneck() const {
    if (attention_ > std::max(memory_, compute_)) return "attention";
    return memory_ >= compute_ ? "memory_bandwidth" : "compute";
  }

 private:
  double total() const { return memory_ + compute_ + attention_; }

  const Program& program_;
  uint64_t working_set_;
  RateOf rate_;
  double times_ = 1;
  double memory_ = 0;
  double compute_ = 0;
  double attention_ = 0;
  BucketSeconds by_bucket_{};
};

/// Attention grows linearly with depth, so the middle one of a run of equal batches stands for them all.
double prefill_seconds(Clock& clock, const Workload& workload, const Choices& choices) {
  const int chunk = workload.scores_every_token ? choices.logit_rows : choices.chunk;
  const auto batch = [&](int position, int tokens, int logit_rows) {
    return Span{0, workload.prefill_depth + position, tokens, workload.scores_every_token ? tokens : logit_rows};
  };
  const int whole_chunks = (workload.prefill_tokens - 1) / chunk;
  const int before_last = whole_chunks * chunk;
  double seconds = clock.run(batch(before_last, workload.prefill_tokens - before_last, 1), 1);
  if (whole_chunks > 0) seconds += clock.run(batch((before_last - chunk) / 2, chunk, 0), whole_chunks);
  return seconds;
}

Estimate around(double value) { return {value, value * (1 - Prediction::kMargin), value * (1 + Prediction::kMargin)}; }

}  // namespace

std::vector<Probe> probes_for(const Program& program, uint64_t working_set) {
  std::map<std::string, Probe> asked;
  Clock clock(program, working_set, [&](const Probe& probe) {
    asked.emplace(probe.key(), probe);
    return 1.0;
  });
  clock.run({.tokens = 2, .logit_rows = 2}, 1);  // Two tokens take every path that any batch does.
  std::vector<Probe> probes;
  probes.reserve(asked.size());
  for (const auto& [key, probe] : asked) probes.push_back(probe);
  return probes;
}

Prediction predict(const Program& program, const Calibration& calibration, uint64_t working_set,
                   const Workload& workload) {
  Clock clock(program, working_set, [&](const Probe& probe) { return calibration.at(probe.key()); });
  Prediction prediction{workload};
  if (workload.prefill_tokens > 0) {
    const double seconds = prefill_seconds(clock, workload, program.choices);
    prediction.prefill_tps = around(workload.prefill_tokens / seconds);
    prediction.first_token_s = {seconds, seconds / (1 + Prediction::kMargin), seconds / (1 - Prediction::kMargin)};
    prediction.prefill_seconds = clock.take_buckets();
  }
  if (workload.decode_tokens > 0) {
    const Span middle{0, workload.decode_depth + workload.decode_tokens / 2, 1, 1};
    const double seconds = clock.run(middle, workload.decode_tokens, workload.sequences);
    prediction.decode_tps = around(workload.decode_tokens / seconds * workload.sequences);
    prediction.decode_seconds = clock.take_buckets();
  }
  prediction.bottleneck = clock.bottleneck();
  return prediction;
}

}  // namespace plimsoll
