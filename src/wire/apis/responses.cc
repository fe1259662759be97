// OpenAI's /v1/responses, without stored state.

#include "wire/json_text.h"
#include "wire/limits.h"
#include "wire/reading.h"
#include "wire/writer.h"

namespace plimsoll::wire {
namespace {

/// The items of one turn become messages of their own, which are merged later like any others.
Message read_input_item(const Field& item) {
  const std::string type = item["type"] ? item["type"].text() : "message";
  if (type == "message") return {read_role(item["role"]), read_text_parts(item["content"])};
  if (type == "reasoning") return {.role = Role::kAssistant, .reasoning = read_text_parts(item["content"])};
  if (type == "function_call") {
    return {.role = Role::kAssistant,
            .calls = {{item["call_id"].text(), item["name"].text(), item["arguments"].text()}}};
  }
  if (type == "function_call_output") {
    return {.role = Role::kTool, .content = read_text_parts(item["output"]), .call_id = item["call_id"].text()};
  }
  item["type"].unsupported("send messages, reasoning, function calls and their outputs");
}

class ResponseWriter : public Writer {
 public:
  using Writer::Writer;

  /// A stream repeats all its text four times at the end.
  uint64_t copies() const override { return streams() ? 20 : 10; }

  void begin() override {
    for (const char* type : {"response.created", "response.in_progress"})
      send(type, {{"response", response("in_progress", {})}});
  }

  void reasoning(std::string_view text) override {
    open(Item::kReasoning);
    text_ += text;
    send_about_item("response.reasoning_text.delta", {{"delta", json_string(text)}});
  }

  void text(std::string_view text, std::span<const TokenLogprobs> logprobs) override {
    open(Item::kMessage);
    text_ += text;
    std::string items;
    append_logprobs(items, logprobs);
    if (!items.empty()) append_item(logprobs_, items);
    send_about_item("response.output_text.delta", {{"delta", json_string(text)}, {"logprobs", json_list(items)}});
  }

  void begin_call(std::string_view name) override {
    close("completed");
    item_ = Item::kCall;
    item_id_ = json_string(new_id("fc_"));
    call_id_ = json_string(new_id("call_"));
    call_name_ = json_string(name);
    send("response.output_item.added",
         {{"output_index", std::to_string(item_count_)}, {"item", call_item("in_progress")}});
  }

  void call_arguments(std::string_view json) override {
    text_ += json;
    if (!json.empty()) send_about_item("response.function_call_arguments.delta", {{"delta", json_string(json)}});
  }

  void end_call() override {
    send_about_item("response.function_call_arguments.done", {{"name", call_name_}, {"arguments", json_string(text_)}});
    add_item(call_item("completed"));
  }

  void finish(const Summary& summary) override {
    const std::string_view status = summary.was_cut() ? "incomplete" : "completed";
    if (item_count_ == 0 && item_ == Item::kNone) open(Item::kMessage);
    close(status);
    const std::string usage = json_object(
        {{"input_tokens", std::to_string(heading_.prompt_tokens)},
         {"input_tokens_details",
          json_object({{"cached_tokens", std::to_string(summary.cached_tokens)}, {"cache_write_tokens", "0"}})},
         {"output_tokens", std::to_string(summary.output_tokens)},
         {"output_tokens_details", json_object({{"reasoning_tokens", std::to_string(summary.reasoning_tokens)}})},
         {"total_tokens", std::to_string(heading_.prompt_tokens + summary.output_tokens)}});
    std::string whole =
        response(status, {{"incomplete_details", summary.was_cut() ? R"({"reason":"max_output_tokens"})" : "null"},
                          {"error", "null"},
                          {"usage", usage},
                          {"timings", summary.timings}});
    if (streams()) return send(summary.was_cut() ? "response.incomplete" : "response.completed", {{"response", whole}});
    out_ = std::move(whole);
  }

  void abort(int status, std::string_view code, std::string_view message) override {
    if (!streams()) return Writer::abort(status, code, message);
    if (item_ == Item::kCall) close("incomplete");
    const std::string error = json_object({{"code", status == 429 ? "\"rate_limit_exceeded\"" : "\"server_error\""},
                                           {"message", json_string_of_bytes(message)}});
    send("response.failed", {{"response", response("failed", {{"error", error}})}});
  }

 private:
  enum class Item : uint8_t { kNone, kReasoning, kMessage, kCall };

  std::string tool_choice() const {
    switch (heading_.options.tool_choice) {
      case ToolChoice::kAuto: return json_string("auto");
      case ToolChoice::kNone: return json_string("none");
      case ToolChoice::kRequired: return json_string("required");
      case ToolChoice::kNamed: break;
    }
    return json_object({{"type", "\"function\""}, {"name", json_string(heading_.options.chosen_tool)}});
  }

  std::string response(std::string_view status, Members more) const {
    return json_object({{"id", id_},
                        {"object", "\"response\""},
                        {"created_at", created_},
                        {"status", json_string(status)},
                        {"model", json_string_of_bytes(heading_.model)},
                        {"output", json_list(output_)},
                        {"parallel_tool_calls", heading_.options.parallel_calls ? "true" : "false"},
                        {"tool_choice", tool_choice()},
                        {"tools", "[]"},
                        {"store", "false"}},
                       more);
  }

  void send(std::string_view type, Members members) {
    if (!streams()) return;
    append_event(out_, type,
                 json_object({{"type", json_string(type)}, {"sequence_number", std::to_string(sent_++)}}, members));
  }

  void send_about_item(std::string_view type, Members members) {
    if (!streams()) return;
    append_event(out_, type,
                 json_object({{"type", json_string(type)},
                              {"sequence_number", std::to_string(sent_++)},
                              {"item_id", item_id_},
                              {"output_index", std::to_string(item_count_)},
                              {"content_index", item_ == Item::kCall ? "" : "0"}},
                             members));
  }

  std::string call_item(std::string_view status) const {
    return json_object({{"id", item_id_},
                        {"type", "\"function_call\""},
                        {"status", json_string(status)},
                        {"call_id", call_id_},
                        {"name", call_name_},
                        {"arguments", json_string(text_)}});
  }

  std::string part() const {
    if (item_ == Item::kReasoning) return json_object({{"type", "\"reasoning_text\""}, {"text", json_string(text_)}});
    return json_object({{"type", "\"output_text\""},
                        {"text", json_string(text_)},
                        {"annotations", "[]"},
                        {"logprobs", json_list(logprobs_)}});
  }

  std::string text_item(std::string_view status, std::string_view parts) const {
    const bool is_reasoning = item_ == Item::kReasoning;
    return json_object({{"id", item_id_},
                        {"type", is_reasoning ? "\"reasoning\"" : "\"message\""},
                        {"status", json_string(status)},
                        {"role", is_reasoning ? "" : "\"assistant\""},
                        {"summary", is_reasoning ? "[]" : ""},
                        {"content", json_list(parts)}});
  }

  void open(Item item) {
    if (item_ == item) return;
    close("completed");
    item_ = item;
    item_id_ = json_string(new_id(item == Item::kReasoning ? "rs_" : "msg_"));
    send("response.output_item.added",
         {{"output_index", std::to_string(item_count_)}, {"item", text_item("in_progress", "")}});
    send_about_item("response.content_part.added", {{"part", part()}});
  }

  void close(std::string_view status) {
    if (item_ == Item::kNone) return;
    if (item_ == Item::kCall) return add_item(call_item("incomplete"));  // Only `end_call` completes one.
    const bool is_reasoning = item_ == Item::kReasoning;
    send_about_item(is_reasoning ? "response.reasoning_text.done" : "response.output_text.done",
                    {{"text", json_string(text_)}, {"logprobs", is_reasoning ? "" : json_list(logprobs_)}});
    const std::string whole = part();
    std::string().swap(text_);
    std::string().swap(logprobs_);
    send_about_item("response.content_part.done", {{"part", whole}});
    add_item(text_item(status, whole));
  }

  void add_item(std::string_view item) {
    send("response.output_item.done", {{"output_index", std::to_string(item_count_++)}, {"item", item}});
    append_item(output_, item);
    std::string().swap(text_);
    item_ = Item::kNone;
  }

  std::string id_ = json_string(new_id("resp_"));
  std::string output_;
  int item_count_ = 0;
  int sent_ = 0;
  Item item_ = Item::kNone;
  std::string item_id_;
  std::string call_id_;
  std::string call_name_;
  std::string text_;  ///< Or a call's arguments.
  std::string logprobs_;
};

}  // namespace

void read_response(const Field& body, Request& request) {
  refuse_unless_blank(body, {"previous_response_id", "conversation", "prompt", "background"},
                      "nothing is stored here, so send the whole conversation as `input` and wait for the reply");
  read_effort(body["reasoning"]["effort"], request);
  read_common(body, request);
  read_openai_tools(body, request);
  read_openai_format(body["text"]["format"], request);
  request.reply.max_tokens = read_max_tokens(body["max_output_tokens"]);
  const int top_logprobs = body["top_logprobs"].integer(0, kMostTopLogprobs).value_or(0);
  if (top_logprobs > 0) request.reply.top_logprobs = top_logprobs;
  body["include"].each_item([&](const Field& extra) {
    if (extra.text() == "message.output_text.logprobs") request.reply.top_logprobs = top_logprobs;
  });

  if (!body["instructions"].is_blank()) request.messages.push_back({Role::kSystem, body["instructions"].text()});
  const Field input = body["input"];
  if (input.is_text()) return request.messages.push_back({Role::kUser, input.text()});
  if (input.is_blank()) input.invalid("text, or a list of items");
  input.each_item([&](const Field& item) { request.messages.push_back(read_input_item(item)); });
}

std::unique_ptr<Writer> make_response_writer(const Heading& heading) {
  return std::make_unique<ResponseWriter>(heading);
}

}  // namespace plimsoll::wire
