#include "cli/json_reports.h"

#include <algorithm>

#include "base/utf8.h"
#include "cli/console.h"
#include "cli/json_values.h"
#include "cli/plan_json.h"
#include "cli/text_reports.h"
#include "plimsoll/json.h"

namespace plimsoll {
namespace {

Json as_json(std::span<const Token> tokens) { return std::vector(tokens.begin(), tokens.end()); }

Json with_run(Json json, const PlannedRun& run, const GenerateProfile& profile, const Measured& measured) {
  json["plan"] = plan_json(report_of(run));
  json["profile"] = profile;
  json["measured"] = {{"load_ms", measured.load_ms},
                      {"prefill_tps", or_null(measured.prefill_tps)},
                      {"decode_tps", or_null(measured.decode_tps)},
                      {"peak_rss_bytes", measured.peak_rss_bytes},
                      {"disk_read_bytes", or_null(measured.disk_read_bytes)},
                      {"expert_hit_rate", or_null(expert_hit_rate(profile))}};
  return json;
}

/// Prints an object that starts with "text", a piece at a time: escaped whole, a long text would pass the planned peak.
void print_with_text(std::string_view text, const Json& rest) {
  constexpr size_t kPieceBytes = 4096;
  print_result("{\n  \"text\": \"");
  while (!text.empty()) {
    size_t length = 0;
    while (length < std::min(kPieceBytes, text.size())) length += decode_utf8(text.substr(length)).length;
    const std::string quoted = dump_json(text.substr(0, length));
    print_result(std::string_view(quoted).substr(1, quoted.size() - 2));
    text.remove_prefix(length);
  }
  print_result("\"," + dump_json(rest).substr(1) + "\n");
}

Json draft_json(const DraftCounts& counts) {
  const auto& by_position = counts.accepted_by_position;
  return {{"passes", counts.passes},
          {"drafted", counts.drafted},
          {"accepted", counts.accepted},
          {"accepted_by_position", std::vector(by_position.begin(), std::ranges::find(by_position, 0))},
          {"guess_ms", counts.guess_ms}};
}

const char* name_of(StopReason reason) {
  switch (reason) {
    case StopReason::kEndOfText: return "eos";
    case StopReason::kStopString: return "stop";
    case StopReason::kLength: return "length";
    case StopReason::kContextFull: return "context";
    case StopReason::kInterrupted: break;
  }
  return "interrupted";
}

}  // namespace

void print_generation_json(const Generation& generation, std::span<const Token> prompt, const SamplingOptions& sampling,
                           bool has_text, const PlannedRun& run, const Measured& measured, const Json* more) {
  Json json = with_run({{"prompt_tokens", as_json(prompt)},
                        {"tokens", generation.tokens},
                        {"stop_reason", name_of(generation.stop_reason)},
                        {"seed", sampling.seed}},
                       run, generation.profile, measured);
  if (more != nullptr) json.update(*more);
  json["draft"] = generation.draft ? draft_json(*generation.draft) : Json();
  if (has_text) return print_with_text(generation.text, json);
  json["text"] = nullptr;
  print_json(json);
}

void print_bench_json(const BenchResult& result, const PlannedRun& run, const Measured& measured, const Json* more) {
  Json json;
  json["samples"] = {{"prefill_tps", result.prefill_tps}, {"decode_tps", result.decode_tps}};
  json = with_run(json, run, result.profile, measured);
  if (more != nullptr) json.update(*more);
  print_json(json);
}

void print_score_json(const Score& score, std::span<const Token> tokens, const PlannedRun& run,
                      const Measured& measured) {
  print_json(with_run({{"tokens", as_json(tokens)}, {"logprobs", score.logprobs}, {"perplexity", score.perplexity}},
                      run, score.profile, measured));
}

void print_tokens_json(std::span<const Token> tokens) { print_json(Json::object({{"tokens", as_json(tokens)}})); }

void print_text_json(std::string_view text) { print_json(Json::object({{"text", text}})); }

void print_error_json(const Error& error) {
  print_json(Json::object({{"error", {{"code", error.code()}, {"message", error.what()}}}}));
}

}  // namespace plimsoll
