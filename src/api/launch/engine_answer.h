#pragma once

// Gives a prompt to llama.cpp or vLLM, and reads the answer.

#include "api/options/run_options.h"
#include "os/private_file.h"
#include "plan/plan.h"

namespace plimsoll {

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
[[nodiscard]] std::vector<os::PrivateFile> add_llama_cpp_generation(EngineCommand& command, const RunOptions& options,
                                                                    const std::optional<InstalledEngine>& installed,
                                                                    int context,
                                                                    const std::optional<std::string>& prompt);

using OnEngineText = std::function<void(std::string_view)>;

/// With `on_text`, these pass the answer on as it comes, and do not keep it. The engine's log goes to the options'
/// notes. They throw kFailed if the engine fails.
EngineAnswer answer_with_llama_cpp(const EngineCommand& command, const RunOptions& options,
                                   const OnEngineText& on_text);
EngineAnswer answer_with_vllm(EngineCommand command, const RunOptions& options, const std::string& prompt,
                              const OnEngineText& on_text);
/// It has the terminal until the user leaves.
EngineAnswer chat_with_llama_cpp(const EngineCommand& command);

}  // namespace plimsoll
