#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace plimsoll {

/// The command line, parsed and checked as far as it can be without the model.
struct Arguments {
  int (*command)(const Arguments&) = nullptr;  ///< Returns the exit status.
  std::string model;
  bool json = false;

  // Planning. `memory` may be a share of what is available, so it is parsed once that is known.
  std::optional<std::string> memory;
  PlanRequest request;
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

  // Generation.
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repeat_penalty;
  std::optional<int> repeat_window;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop_strings;
  bool ignore_eos = false;

  // The workload of `bench` and `plan`.
  int prefill_tokens = 512;
  int decode_tokens = 128;
  int depth = 0;
  int repetitions = 3;

  std::optional<std::string> logits_file;

  Workload workload() const { return {prefill_tokens, depth, decode_tokens, depth}; }
};

/// Leaves `command` null after printing help or the version. Throws kUsage.
Arguments parse_arguments(int argc, const char* const* argv);

int run_command(const Arguments& arguments);
int inspect_command(const Arguments& arguments);
int device_command(const Arguments& arguments);
int plan_command(const Arguments& arguments);
int bench_command(const Arguments& arguments);
int score_command(const Arguments& arguments);
int tokenize_command(const Arguments& arguments);
int template_command(const Arguments& arguments);

}  // namespace plimsoll
