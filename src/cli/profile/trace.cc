#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "cli/profile/report.h"

namespace plimsoll {
namespace {

using TraceEvents = std::span<const TraceEvent>;

constexpr int kStepsTrack = 1;
constexpr int kDiskTrack = 2;

/// Calls `visit` for each run of events, where `opens(event, previous)` starts a new one.
template <class Opens, class Visit>
void for_each_run(TraceEvents events, const Opens& opens, const Visit& visit) {
  while (!events.empty()) {
    size_t count = 1;
    while (count < events.size() && !opens(events[count], events[count - 1])) ++count;
    visit(events.first(count));
    events = events.subspan(count);
  }
}

/// Slices nest by their times: a pass holds layers, and a layer holds steps. Every name here is ours, and plain.
class TraceWriter {
 public:
  explicit TraceWriter(OutputFile& file) : file_(file) {}

  void pass(TraceEvents steps) {
    const TraceEvent& first = steps.front();
    slice(first.is_decode ? "decode" : "prefill", "pass", kStepsTrack, first.start_ns, steps.back().end_ns,
          fmt::format(R"("position":{},"tokens":{})", first.position, first.tokens));
    for_each_run(
        steps, [](const TraceEvent& event, const TraceEvent& previous) { return event.layer != previous.layer; },
        [this](TraceEvents run) { layer(run); });
  }

 private:
  void layer(TraceEvents steps) {
    if (const int index = steps.front().layer; index != Weight::kOutsideLayers) {
      slice(fmt::format("layer {}", index), "layer", kStepsTrack, steps.front().start_ns, steps.back().end_ns, "");
    }
    for (const TraceEvent& step : steps) {
      slice(step.name, kPartNames[step.bucket].key, kStepsTrack, step.start_ns, step.end_ns,
            fmt::format(R"("bytes":{:.0f},"operations":{:.0f})", step.bytes, step.operations));
      if (step.wait_ns <= 0) continue;
      slice(kPartNames[kDiskWaitPart].label, kPartNames[kDiskWaitPart].key, kDiskTrack, step.start_ns,
            std::min(step.end_ns, step.start_ns + static_cast<int64_t>(step.wait_ns)), "");
    }
  }

  void slice(std::string_view name, const char* category, int track, int64_t start_ns, int64_t end_ns,
             std::string_view arguments) {
    file_.write(
        fmt::format(",\n"
                    R"({{"name":"{}","cat":"{}","ph":"X","pid":1,"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{{}}}}})",
                    name, category, track, static_cast<double>(start_ns) / 1000,
                    static_cast<double>(end_ns - start_ns) / 1000, arguments));
  }

  OutputFile& file_;
};

std::string trace_label(const char* what, int track, std::string_view name) {
  return dump_json({{"name", what}, {"ph", "M"}, {"pid", 1}, {"tid", track}, {"args", {{"name", name}}}}, -1);
}

}  // namespace

void write_trace(const Recording& recording, std::string_view model_name, OutputFile& file) {
  file.write(fmt::format(R"({{"displayTimeUnit":"ms","otherData":{{"dropped_steps":{}}},"traceEvents":[)"
                         "\n{},\n{},\n{}",
                         recording.dropped_events, trace_label("process_name", kStepsTrack, model_name),
                         trace_label("thread_name", kStepsTrack, "steps"),
                         trace_label("thread_name", kDiskTrack, "disk wait")));
  TraceWriter writer(file);
  for_each_run(
      recording.events, [](const TraceEvent& event, const TraceEvent& /*previous*/) { return event.opens_pass; },
      [&](TraceEvents steps) { writer.pass(steps); });
  file.write("\n]}\n");
  file.finish();
}

}  // namespace plimsoll
