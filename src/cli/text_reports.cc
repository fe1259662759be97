#include "cli/text_reports.h"

#include <fmt/format.h>

#include "base/units.h"

namespace plimsoll {

const char* name_of(Finding::Level level) {
  return level == Finding::Level::kInfo ? "info" : level == Finding::Level::kWarning ? "warning" : "error";
}

std::string format_speed(double tokens_per_second) {
  return fmt::format("{:.{}f}", tokens_per_second, tokens_per_second < 1 ? 2 : tokens_per_second < 100 ? 1 : 0);
}

std::string token_line(std::span<const Token> tokens) { return fmt::format("{}\n", fmt::join(tokens, " ")); }

std::string predicted_beside_measured(const Plan& plan, const Measured& measured) {
  const auto speeds = [](const std::optional<Estimate>& predicted, const std::optional<double>& actual) {
    return predicted && actual ? fmt::format("{} / {} tokens/s", format_speed(predicted->value), format_speed(*actual))
                               : "not run";
  };
  return fmt::format("predicted / measured: prefill {}, decode {}, peak memory {} / {}\n",
                     speeds(plan.predicted->prefill_tps, measured.prefill_tps),
                     speeds(plan.predicted->decode_tps, measured.decode_tps), format_bytes(plan.memory.peak_bytes),
                     format_bytes(measured.peak_rss_bytes));
}

}  // namespace plimsoll
