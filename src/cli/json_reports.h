#pragma once

// What --json prints. Scripts depend on these fields: add to them, but never rename one.

#include <span>

#include "api/measuring.h"
#include "api/session.h"
#include "base/json.h"
#include "cli/measured.h"
#include "plimsoll/error.h"

namespace plimsoll {

/// `more` is an object of further fields.
void print_generation_json(const Generation& generation, std::span<const Token> prompt, const SamplingOptions& sampling,
                           bool has_text, const PlannedRun& run, const Measured& measured, const Json* more = nullptr);
void print_bench_json(const BenchResult& result, const PlannedRun& run, const Measured& measured,
                      const Json* more = nullptr);
void print_score_json(const Score& score, std::span<const Token> tokens, const PlannedRun& run,
                      const Measured& measured);
void print_tokens_json(std::span<const Token> tokens);
void print_text_json(std::string_view text);
void print_error_json(const Error& error);

}  // namespace plimsoll
