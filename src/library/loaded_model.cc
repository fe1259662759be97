#include <mutex>
#include <thread>

#include "api/conversation.h"
#include "api/measuring.h"
#include "cli/console.h"
#include "cli/draft_flags.h"
#include "cli/generation_flags.h"
#include "cli/json_reports.h"
#include "cli/plan_json.h"
#include "cli/setup.h"
#include "library/boundary.h"
#include "library/options.h"
#include "os/process.h"
#include "os/process_memory.h"

namespace plimsoll {
namespace {

Arguments loading_arguments(const std::string& model, const Options& options) {
  Arguments given;
  Arguments completed;
  CommandLine line("", "");
  const auto keep = [&completed](const Arguments& arguments) {
    completed = arguments;
    return 0;
  };
  Command command = add_command(line, given, "run", "", keep, "");
  add_model(command, given);
  add_template_flags(command, given);
  add_planning_flags(command, given);
  add_draft_flags(command, given);
  parse_options(line, options, {"system", "parallel"}, model);
  given.command(given);  // Reads the saved plan, and settles the drafts.
  if (chosen_engine(completed.engine)) {
    fail(ErrorKind::kUsage, "other_engine", "the saved plan is for another engine; give it to `plimsoll run`");
  }
  return completed;
}

Arguments answering_arguments(const Options& options, bool is_chat) {
  Arguments arguments;
  CommandLine line("", "");
  Command command = line.add("run", "", "", [] {});
  add_template_flags(command, arguments);
  add_generation_flags(command, arguments);
  if (is_chat) {
    parse_options(line, options, {"chat_template", "draft", "draft_tokens", "system", "raw"});
  } else {
    parse_options(line, options, {"chat_template", "draft", "draft_tokens"});
  }
  check_template_flags(arguments);
  return arguments;
}

/// The host's side of one answer. Its exception is kept until the engine has come to rest.
struct HostListener {
  const OnText& on_text;
  std::atomic<bool> interrupt = false;
  std::exception_ptr fault;

  void hear(std::string_view text) {
    if (!on_text || fault) return;
    try {
      on_text(text);
    } catch (...) {
      fault = std::current_exception();
      interrupt = true;
    }
  }
};

}  // namespace

class LoadedModel::State {
 public:
  explicit State(const Arguments& arguments)
      : model_(open_model(arguments)),
        run_(plan_here(arguments, model_, arguments.request, {.prefill_tokens = 128}, TextUse::kChat)),
        plan_(plan_json(report_of(run_))),
        session_(model_, run_, [&](uint64_t done, uint64_t total) { arguments.on_progress("loading", done, total); }),
        text_limit_(chat_text_limit(run_.plan.program.config.context)) {}

  const Document& plan() const { return plan_; }
  bool is_in_forked_child() const { return os::process_id() != process_; }

  /// Runs `ask` once no other thread is using the model.
  template <class Ask>
  Reply in_turn(const OnText& on_text, const std::stop_token& stop, const Ask& ask) {
    if (is_in_forked_child()) {
      fail(ErrorKind::kUsage, "forked", "the model was loaded before this process forked; load it again here");
    }
    if (answering_ == std::this_thread::get_id()) {
      fail(ErrorKind::kUsage, "reentered", "the model was called from its own on_text; let the answer end first");
    }
    HostListener listener{on_text};
    const std::stop_callback on_stop(stop, [&listener] { listener.interrupt = true; });
    const Turn turn(*this);
    Reply reply = as_library([&] { return ask(listener); });
    if (listener.fault) std::rethrow_exception(listener.fault);
    return reply;
  }

  Reply generate(std::string_view prompt, const Arguments& arguments, HostListener& listener) {
    check_length(prompt.size());
    require_utf8(prompt, "the prompt");
    if (arguments.raw || (!arguments.system && model_.chat_template() == nullptr)) {
      return with_message(answer(model_.tokenizer().encode_prompt(prompt), 0, arguments, listener), nullptr);
    }
    Conversation conversation(model_, arguments.system, arguments.thinking);
    conversation.add("user", std::string(prompt));
    return converse(conversation, arguments, listener);
  }

  Reply chat(const std::vector<Message>& messages, const Arguments& arguments, HostListener& listener) {
    if (messages.empty()) fail(ErrorKind::kUsage, "empty_prompt", "there are no messages; give at least one");
    Conversation conversation(model_, std::nullopt, arguments.thinking);
    constexpr uint64_t kBytesPerMessage = 24;  // Even an empty one takes memory, so their number needs a bound.
    const uint64_t overhead = kBytesPerMessage * messages.size();
    for (const Message& message : messages) {
      check_length(overhead + message.content.size());
      require_utf8(message.content, "a message");
      if (message.role != "system" && message.role != "user" && message.role != "assistant") {
        fail(ErrorKind::kUsage, "bad_message", "the role \"{}\" is unknown; give system, user or assistant",
             printable(message.role));
      }
      conversation.add(message.role, message.content);
      conversation.make_room(text_limit_ - overhead);
      check_length(overhead + conversation.content_bytes());
    }
    return converse(conversation, arguments, listener);
  }

 private:
  class Turn {
   public:
    explicit Turn(State& state) : state_(state), lock_(state.mutex_) { state.answering_ = std::this_thread::get_id(); }
    ~Turn() { state_.answering_ = std::thread::id(); }

   private:
    State& state_;
    std::lock_guard<std::mutex> lock_;
  };

  /// Before the text is copied or tokenized, for which the plan has room only up to the limit.
  void check_length(uint64_t bytes) const {
    if (bytes <= text_limit_) return;
    fail(ErrorKind::kDoesNotFit, "context_length_exceeded",
         "the text is longer than the {} that this context holds; shorten it or raise --ctx",
         format_bytes(text_limit_));
  }

  Reply converse(Conversation& conversation, const Arguments& arguments, HostListener& listener) {
    const std::vector<Token> prompt = conversation.prompt(text_limit_);
    const int stable_tokens = conversation.stable_tokens(prompt, text_limit_);
    return with_message(answer(prompt, stable_tokens, arguments, listener), &conversation);
  }

  static Reply with_message(Reply reply, const Conversation* conversation) {
    reply.message = {"assistant", conversation != nullptr ? conversation->content_of_answer(reply.text) : reply.text};
    reply.report["message"] = {{"role", reply.message.role}, {"content", reply.message.content}};
    return reply;
  }

  Reply answer(std::span<const Token> prompt, int stable_tokens, const Arguments& arguments, HostListener& listener) {
    check_tokens(*model_.spec(), prompt);
    GenerateOptions options = generate_options(arguments, model_);
    options.stable_tokens = stable_tokens;
    options.on_text = [&listener](std::string_view text) { listener.hear(text); };
    options.interrupt = &listener.interrupt;
    Generation generation = session_.generate(prompt, options);

    run_.predict_for(workload_of(generation, prompt));
    const GenerateProfile& profile = generation.profile;
    const Measured measured{session_.load_ms(), tokens_per_second(profile.prefill.tokens, profile.prefill_ms),
                            tokens_per_second(profile.decode.tokens, profile.decode_ms), os::peak_resident_bytes(),
                            os::disk_read_bytes()};
    Reply reply{.profile = profile};
    reply.report = Document::parse(
        captured_results([&] { print_generation_json(generation, prompt, options.sampling, true, run_, measured); }));
    reply.report["reused_tokens"] = generation.reused_tokens;
    reply.stop_reason = reply.report["stop_reason"].get<std::string>();
    reply.text = std::move(generation.text);
    reply.text.shrink_to_fit();  // It had room for the longest answer.
    reply.tokens.assign(generation.tokens.begin(), generation.tokens.end());
    return reply;
  }

  Model model_;
  PlannedRun run_;
  Document plan_;
  Session session_;
  uint64_t text_limit_;
  int64_t process_ = os::process_id();
  std::mutex mutex_;
  std::atomic<std::thread::id> answering_;
};

LoadedModel::LoadedModel(const std::string& model, const Options& options, const OnProgress& on_progress,
                         const std::stop_token& stop) {
  // The model keeps its callbacks, but the host's must not be used after this call.
  const auto host = std::make_shared<const OnProgress>([&](std::string_view stage, uint64_t done, uint64_t total) {
    if (on_progress) on_progress(stage, done, total);
    if (stop.stop_requested()) fail(ErrorKind::kFailed, "interrupted", "loading was stopped; a download will resume");
  });
  as_library([&] {
    Arguments arguments = loading_arguments(model, options);
    arguments.on_progress = [weak = std::weak_ptr(host)](std::string_view stage, uint64_t done, uint64_t total) {
      if (const auto tell = weak.lock()) (*tell)(stage, done, total);
    };
    state_.reset(new State(arguments));
  });
}

LoadedModel::LoadedModel(LoadedModel&&) noexcept = default;
LoadedModel& LoadedModel::operator=(LoadedModel&&) noexcept = default;
LoadedModel::~LoadedModel() = default;

void LoadedModel::Unloader::operator()(State* state) const {
  if (!state->is_in_forked_child()) delete state;
}

LoadedModel::State& LoadedModel::state() const {
  if (!state_) fail(ErrorKind::kUsage, "usage", "this model was moved from; use the one that it was moved to");
  return *state_;
}

const Document& LoadedModel::plan() const { return state().plan(); }

Reply LoadedModel::generate(std::string_view prompt, const Options& options, const OnText& on_text,
                            const std::stop_token& stop) {
  return state().in_turn(on_text, stop, [&](HostListener& listener) {
    return state_->generate(prompt, answering_arguments(options, false), listener);
  });
}

Reply LoadedModel::chat(const std::vector<Message>& messages, const Options& options, const OnText& on_text,
                        const std::stop_token& stop) {
  return state().in_turn(on_text, stop, [&](HostListener& listener) {
    return state_->chat(messages, answering_arguments(options, true), listener);
  });
}

}  // namespace plimsoll
