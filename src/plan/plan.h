#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/finding.h"
#include "device/device.h"
#include "plan/drafting.h"
#include "plan/prediction.h"
#include "program/program.h"

namespace plimsoll {

/// What the user has fixed, which is never changed, and what the work needs.
struct PlanRequest {
  static constexpr int kLargestContext = 1 << 24;
  static constexpr int kMostSequences = 1024;
  static constexpr int kMostThreads = 1024;
  static constexpr int kLargestChunk = 1 << 14;
  static constexpr int kMostSnapshots = 64;

  std::optional<uint64_t> budget_bytes;
  std::optional<int> context;
  std::optional<int> threads;
  std::optional<KvType> kv;
  int parallel = 1;
  /// From a saved plan. With it, `snapshots` is fixed too.
  std::optional<int> chunk;

  int needed_context = 0;             ///< The planner picks no less: a prompt's length.
  int wanted_context = 0;             ///< It picks this much if that fits: a prompt and its answer.
  std::optional<int> stated_context;  ///< By the model's makers. It replaces the usual choice if it is enough.
  bool only_needed_context = false;
  int logit_rows = 1;
  int snapshots = 2;  ///< For each sequence, if the model has state that cannot rewind and they fit.
  /// What the work holds outside the layout, where that depends on the choices: a server's requests.
  std::function<uint64_t(const RunConfig&)> work_bytes;
  uint64_t extra_bytes = 0;  ///< What the command itself holds beside the model, such as a trace.
  bool serves = false;       ///< A server needs a thread and sockets too.
  Drafting draft;
  std::optional<WeightMode> mode;
  int read_depth = Streaming::kUsualReadDepth;
  std::optional<uint64_t> room_bytes;    ///< From a saved plan: the most that Streaming gets.
  std::shared_ptr<const Tuning> tuning;  ///< Its chunk is the one to prefer for resident weights.
};

/// Bounds on the memory outside the layout: the process itself, the tokenizer, texts.
struct RuntimeNeeds {
  uint64_t held_bytes = 0;               ///< From start to end.
  uint64_t bytes_per_context_token = 0;  ///< For texts as long as the context.
  uint64_t setup_peak_bytes = 0;         ///< The whole process, before the layout is mapped.
  uint64_t reopening_bytes = 0;          ///< Beside what is held, just before the layout is mapped.
  uint64_t untouched_bytes = 0;          ///< Mapped and not resident.
  uint64_t shards = 1;                   ///< The files that hold the weights.
};

/// The parts add up to `peak_bytes`.
struct MemoryPlan {
  uint64_t weights_bytes = 0;
  uint64_t kv_cache_bytes = 0;
  uint64_t state_bytes = 0;
  uint64_t snapshot_bytes = 0;
  uint64_t scratch_bytes = 0;
  uint64_t runtime_bytes = 0;
  uint64_t peak_bytes = 0;

  std::array<std::pair<const char*, uint64_t>, 6> parts() const {
    return {{{"weights", weights_bytes},
             {"kv_cache", kv_cache_bytes},
             {"state", state_bytes},
             {"snapshots", snapshot_bytes},
             {"scratch", scratch_bytes},
             {"runtime", runtime_bytes}}};
  }
};

/// The best plan at one context.
struct Alternative {
  RunConfig config;
  uint64_t peak_bytes = 0;
  bool fits = false;
  std::optional<double> decode_tps;     ///< With the context full.
  std::optional<double> first_token_s;  ///< For a prompt that fills it.
};

struct PlanInputs;

struct Plan {
  static constexpr int kSchemaVersion = 1;

  bool fits = false;  ///< Within the budget and, once its speed is known, at --min-tps.
  uint64_t budget_bytes = 0;
  Program program;  ///< If nothing fits, the smallest that was tried.
  Drafting draft;
  MemoryPlan memory;
  uint64_t probe_working_set = 0;       ///< Probes of this size are inside the peak.
  std::optional<double> disk_read_gbs;  ///< Behind the prediction, unless the weights are resident.
  std::optional<Prediction> predicted;
  std::vector<Finding> explanation;  ///< If nothing fits, the last entry says by how much, and what would.
  std::vector<Alternative> alternatives;
  /// The most that the budget holds of each, with the other as planned; 0 if it holds none. A resident plan stays so.
  int largest_context = 0;
  int most_sequences = 0;

  std::shared_ptr<const PlanInputs> inputs;  ///< Set by `make_tuned_plan`.

  bool is_within_budget() const { return memory.peak_bytes <= budget_bytes; }
};

/// Adds a note, and keeps a closing error last.
void add_note(std::vector<Finding>& explanation, Finding note);

/// Chooses what the request leaves open, with resident weights if they fit. A pure function; speed is left to
/// `add_speed`. Throws kUsage for a request that cannot be met in any memory, and kDoesNotFit for a prompt beyond the
/// context.
Plan make_plan(const std::shared_ptr<const ModelSpec>& spec, const Device& device, const BackendTraits& backend,
               const RuntimeNeeds& runtime, const PlanRequest& request);

}  // namespace plimsoll
