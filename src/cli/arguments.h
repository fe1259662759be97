#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/engine_options.h"
#include "plan/plan.h"

namespace plimsoll {

struct Arguments;
struct SavedPlan;
/// Returns the exit status.
using RunCommand = std::function<int(const Arguments&)>;

/// The command line, parsed and checked as far as it can be without the model.
struct Arguments {
  RunCommand command;
  std::string model;
  std::vector<std::string> models;  ///< `plan` takes any number.
  bool json = false;
  /// A host's, in place of the progress bars: the stage, and its bytes done and in all.
  std::function<void(std::string_view, uint64_t, uint64_t)> on_progress;

  // Planning. `memory` may be a share of what is available, so it is parsed once that is known.
  std::optional<std::string> memory;
  PlanRequest request;
  bool parallel_is_set = false;
  std::string weights_name = "auto";  ///< These two are in lower case. What they may be depends on the engine.
  std::string kv_name = "auto";
  std::string weights_cache = "auto";
  std::optional<double> min_tps;
  std::optional<std::string> plan_file;
  std::shared_ptr<const SavedPlan> saved_plan;  ///< That file, once it has been read.
  EngineOptions engine;
  bool probe_again = false;

  // The input.
  std::optional<std::string> prompt;
  std::optional<std::string> file;
  std::optional<std::string> tokens;
  std::optional<std::string> system;
  std::optional<std::string> chat_template_file;
  std::optional<std::string> variables_file;
  std::optional<bool> thinking;
  bool raw = false;
  bool chat = false;
  bool joins_stdin = false;  ///< Whether the command adds piped text to that of -p and -f.
  bool no_stdin = false;

  // Generation.
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repeat_penalty;
  std::optional<int> repeat_window;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop_strings;
  bool ignore_eos = false;
  bool ignore_unsupported = false;
  std::optional<std::string> draft;
  std::optional<int> draft_tokens;

  // The workload of `bench` and `plan`.
  int prefill_tokens = 512;
  int decode_tokens = 128;
  int depth = 0;
  int repetitions = 3;

  std::optional<std::string> logits_file;

  // Serving.
  std::string host = "127.0.0.1";
  int port = 8080;
  std::optional<std::string> api_key;

  Workload workload() const { return {prefill_tokens, depth, decode_tokens, depth}; }
};

}  // namespace plimsoll
