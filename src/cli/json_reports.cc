#include "cli/json_reports.h"

#include "cli/console.h"
#include "cli/plan_json.h"
#include "plimsoll/json.h"

namespace plimsoll {
namespace {

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json as_json(std::span<const Token> tokens) { return std::vector(tokens.begin(), tokens.end()); }

void print_with_run(Json json, const PlannedRun& run, const GenerateProfile& profile, const Measured& measured) {
  json["plan"] = plan_json(report_of(run));
  json["profile"] = profile;
  json["measured"] = {{"load_ms", measured.load_ms},
                      {"prefill_tps", or_null(measured.prefill_tps)},
                      {"decode_tps", or_null(measured.decode_tps)},
                      {"peak_rss_bytes", measured.peak_rss_bytes},
                      {"disk_read_bytes", or_null(measured.disk_read_bytes)}};
  print_json(json);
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
                           bool has_text, const PlannedRun& run, const Measured& measured) {
  print_with_run({{"text", has_text ? Json(generation.text) : Json()},
                  {"prompt_tokens", as_json(prompt)},
                  {"tokens", generation.tokens},
                  {"stop_reason", name_of(generation.stop_reason)},
                  {"seed", sampling.seed}},
                 run, generation.profile, measured);
}

void print_bench_json(const BenchResult& result, const PlannedRun& run, const Measured& measured) {
  Json json;
  json["samples"] = {{"prefill_tps", result.prefill_tps}, {"decode_tps", result.decode_tps}};
  print_with_run(json, run, result.profile, measured);
}

void print_score_json(const Score& score, std::span<const Token> tokens, const PlannedRun& run,
                      const Measured& measured) {
  print_with_run({{"tokens", as_json(tokens)}, {"logprobs", score.logprobs}, {"perplexity", score.perplexity}}, run,
                 score.profile, measured);
}

void print_tokens_json(std::span<const Token> tokens) { print_json(Json::object({{"tokens", as_json(tokens)}})); }

void print_text_json(std::string_view text) { print_json(Json::object({{"text", text}})); }

void print_error_json(const Error& error) {
  print_json(Json::object({{"error", {{"code", error.code()}, {"message", error.what()}}}}));
}

}  // namespace plimsoll
