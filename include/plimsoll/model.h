#pragma once

// Inspecting, planning and running models. Every failure is an Error, and nothing is printed. A `model` is named as on
// the command line. See docs/libraries.md.

#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "plimsoll/error.h"
#include "plimsoll/generate_profile.h"

namespace plimsoll {

/// The command line's flags as an object, with _ for -: `{{"memory", "2G"}, {"min_tps", 10}}`. A switch takes true, a
/// flag that repeats takes an array, and null leaves the default.
using Options = nlohmann::ordered_json;
/// What the matching command prints under --json. Later releases add fields, and never rename one.
using Document = nlohmann::ordered_json;

/// Of the library that was loaded, such as "0.1.0".
const char* version();

/// `plimsoll inspect`. With plimsoll/json.h, `.get<ModelResourceProfile>()` reads the result.
Document inspect_model(const std::string& model, const Options& options = {});
/// `plimsoll plan`. A plan that does not fit is no error: see its "fits".
Document plan_model(const std::string& model, const Options& options = {});

struct Message {
  std::string role;  ///< "system", "user" or "assistant".
  std::string content;

  bool operator==(const Message&) const = default;
};

struct Reply {
  std::string text;
  std::vector<int32_t> tokens;  ///< With the end-of-text token, if there was one.
  std::string stop_reason;      ///< "eos", "stop", "tool_calls", "length", "context" or "interrupted".
  Message message;              ///< To add to the conversation: `text`, in the form that the template takes back.
  GenerateProfile profile;
  Document report;  ///< `plimsoll run`'s, with "reused_tokens" and "message".
};

/// Gets whole UTF-8 characters, on the calling thread. An exception from it ends the answer, and is passed on.
using OnText = std::function<void(std::string_view)>;
/// Gets "downloading", "quantizing" or "loading", with that stage's bytes, on the calling thread.
using OnProgress = std::function<void(std::string_view stage, uint64_t done, uint64_t total)>;

/// A model in memory, and one sequence whose cache carries over from call to call. It adds at most its plan's
/// "peak_bytes" to the process. Calls from several threads take turns.
class LoadedModel {
 public:
  /// Plans, downloads if need be, and loads. Takes `run`'s planning and draft flags, "chat_template", and
  /// "structured" and "max_logprobs", which keep room for schemas, tools and log-probabilities. Throws
  /// kDoesNotFit before any weight is read, and kFailed with the code "interrupted" after a request to `stop`.
  explicit LoadedModel(const std::string& model, const Options& options = {}, const OnProgress& on_progress = {},
                       const std::stop_token& stop = {});
  LoadedModel(LoadedModel&&) noexcept;
  LoadedModel& operator=(LoadedModel&&) noexcept;
  ~LoadedModel();

  const Document& plan() const;

  /// Answers one prompt, through the chat template if there is one and "raw" is not set. Takes `run`'s generation
  /// flags, "system", "think", "schema", "tools", "tool_choice" and "logprobs". After a request to `stop`, it returns
  /// what it has.
  Reply generate(std::string_view prompt, const Options& options = {}, const OnText& on_text = {},
                 const std::stop_token& stop = {});
  /// Answers a whole conversation, and computes only what the cache does not hold.
  Reply chat(const std::vector<Message>& messages, const Options& options = {}, const OnText& on_text = {},
             const std::stop_token& stop = {});

 private:
  class State;
  /// Frees nothing in a forked child, which has none of the threads that it would wait for.
  struct Unloader {
    void operator()(State* state) const;
  };

  State& state() const;

  std::unique_ptr<State, Unloader> state_;
};

}  // namespace plimsoll
