#pragma once

// `run` on another engine.

#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "external/external_plan.h"
#include "os/private_file.h"

namespace plimsoll {

/// Plans, downloads if need be, and launches. Returns the exit status.
int run_on_engine(const Arguments& given, ExternalEngine engine);

/// What the engine gave and took. Whatever it did not tell is empty.
struct EngineAnswer {
  std::string text;
  std::optional<std::string> stop_reason;
  std::optional<double> load_ms;
  int prefill_tokens = 0;  ///< That the speeds are of.
  int decode_tokens = 0;
  std::optional<double> prefill_tps;
  std::optional<double> decode_tps;
  std::optional<uint64_t> peak_rss_bytes;
};

/// Adds the prompt and the sampling flags to a plan's command. Without a prompt, it chats. The command names the
/// returned files, which hold the user's texts.
[[nodiscard]] std::vector<os::PrivateFile> add_llama_cpp_generation(EngineCommand& command, const Arguments& arguments,
                                                                    const std::optional<InstalledEngine>& installed,
                                                                    int context,
                                                                    const std::optional<std::string>& prompt);

/// These print the answer as it comes, unless it is for JSON. They throw kFailed if the engine fails.
EngineAnswer answer_with_llama_cpp(const EngineCommand& command, const Arguments& arguments, bool is_chat);
EngineAnswer answer_with_vllm(EngineCommand command, const Arguments& arguments, const std::string& prompt);

}  // namespace plimsoll
