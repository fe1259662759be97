#pragma once

// What one request may hold. docs/serving.md and docs/tools.md state these, and the memory bounds follow.

#include <cstdint>

#include "base/arithmetic.h"

namespace plimsoll::wire {

constexpr size_t kMostTools = 256;
constexpr size_t kLongestName = 128;  ///< Of a tool, or of one of its parameters.
constexpr size_t kMostStopStrings = 64;
constexpr size_t kLongestStopString = 256;
constexpr size_t kMostBiases = 1024;
constexpr int kMostTopLogprobs = 20;
constexpr size_t kMostCalls = 64;  ///< In one reply.
constexpr size_t kMostTypedParameters = 4096;

constexpr uint64_t most_json_values(int context) { return 4096 + static_cast<uint64_t>(context); }
constexpr uint64_t most_messages(int context) { return 256 + static_cast<uint64_t>(context) / 4; }
constexpr uint64_t most_prompt_bytes(int context) { return 16 * kKiB + uint64_t{8} * context; }
constexpr uint64_t most_template_bytes(int context) {
  return kMiB + 8 * most_prompt_bytes(context) + 128 * most_json_values(context);
}
/// The memory for a reply's text and log-probabilities, with every copy of them.
constexpr uint64_t most_reply_bytes(int context) { return 2 * kMiB + uint64_t{128} * context; }

}  // namespace plimsoll::wire
