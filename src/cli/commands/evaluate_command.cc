// `runs evaluate`: how well the recorded runs are predicted when their model is held out.

#include <filesystem>
#include <memory>

#include "api/json/json_values.h"
#include "api/json/plan_json.h"
#include "cli/commands/commands.h"
#include "cli/console.h"
#include "cli/output_file.h"
#include "cli/reports/evaluation_plot.h"
#include "cli/reports/plan_layout.h"
#include "device/device.h"

namespace plimsoll {
namespace {

/// By name, and then prefill before decode.
using RunGroups = std::map<std::pair<std::string, bool>, std::vector<const HeldOutRun*>>;

/// A null `name` puts them all together.
RunGroups grouped_by(const Evaluation& evaluation, std::string HeldOutRun::*name) {
  RunGroups groups;
  for (const HeldOutRun& run : evaluation.runs)
    groups[{name == nullptr ? "all" : run.*name, !run.is_prefill}].push_back(&run);
  return groups;
}

const char* phase_word(bool is_prefill) { return is_prefill ? "prefill" : "decode"; }

std::string errors_table(const char* heading, const RunGroups& groups) {
  const auto share = [](const std::optional<double>& value, int decimals = 1) {
    return value ? fmt::format("{:.{}f}%", 100 * *value, decimals) : "-";
  };
  TextTable table({heading, "phase", ">runs", ">held out", ">covered", ">as planned", ">cost model", ">roofline"});
  for (const auto& [key, runs] : groups) {
    const HeldOutErrors errors = errors_of(runs);
    table.add({printable(key.first, 64), phase_word(!key.second), std::to_string(errors.runs), share(errors.learned),
               share(errors.coverage, 0), share(errors.shown), share(errors.cost_model), share(errors.roofline)});
  }
  return table.text();
}

Json errors_json(const char* name, const RunGroups& groups) {
  Json list = Json::array();
  for (const auto& [key, runs] : groups) {
    const HeldOutErrors errors = errors_of(runs);
    Json row = name == nullptr ? Json::object() : Json{{name, key.first}};
    row.update({{"phase", phase_word(!key.second)},
                {"runs", errors.runs},
                {"error", or_null(errors.learned)},
                {"coverage", or_null(errors.coverage)},
                {"planned_error", or_null(errors.shown)},
                {"planned_coverage", or_null(errors.shown_coverage)},
                {"cost_model_error", or_null(errors.cost_model)},
                {"roofline_error", or_null(errors.roofline)}});
    list.push_back(std::move(row));
  }
  return list;
}

Json evaluation_json(const Evaluation& evaluation) {
  Json points = Json::array();
  for (const HeldOutRun& run : evaluation.runs) {
    points.push_back({{"device", run.device},
                      {"model", run.model},
                      {"phase", phase_word(run.is_prefill)},
                      {"tokens", run.tokens},
                      {"depth", run.depth},
                      {"measured_tps", run.measured},
                      {"predicted_tps", estimate_json(run.predicted)},
                      {"cost_model_tps", run.cost_model},
                      {"roofline_tps", or_null(run.roofline)}});
  }
  Json fits = Json::array();
  for (const FittedScales& fit : evaluation.fits) {
    Json scales = Json::object();
    for (const auto& [kind, scale] : fit.prior.scales) scales[kind] = scale;
    fits.push_back({{"device", fit.device},
                    {"phase", phase_word(fit.is_prefill)},
                    {"scales", std::move(scales)},
                    {"reach", fit.prior.reach},
                    {"informed_reach", fit.prior.informed_reach}});
  }
  return {{"recorded", evaluation.recorded},
          {"overall", errors_json(nullptr, grouped_by(evaluation, nullptr))},
          {"by_device", errors_json("device", grouped_by(evaluation, &HeldOutRun::device))},
          {"by_model", errors_json("model", grouped_by(evaluation, &HeldOutRun::model))},
          {"fits", std::move(fits)},
          {"points", std::move(points)}};
}

int evaluate_command(const Arguments& arguments, const std::optional<std::string>& plot_file) {
  std::vector<Finding> findings;
  History history(plimsoll_home(), findings);
  if (plot_file) check_output(*plot_file, arguments);
  const Evaluation evaluation = evaluate_history(history);
  for (const Finding& finding : findings) print_note("warning: " + finding.detail + "\n");

  if (evaluation.runs.empty()) {
    print_note(
        fmt::format("none of the {} recorded runs can be evaluated{}; `plimsoll bench` and `runs import` add some\n",
                    evaluation.recorded, plot_file ? ", so there is no plot" : ""));
  } else if (plot_file) {
    OutputFile file(*plot_file);
    file.write(svg_plot(evaluation.runs));
    file.finish();
  }
  if (arguments.json) {
    print_json(evaluation_json(evaluation));
  } else if (!evaluation.runs.empty()) {
    print_result(
        "Median errors. \"held out\" is from a fit without that model's runs, and \"covered\" is how many of them its "
        "90%\n"
        "interval holds. \"as planned\" is what each run's plan said at the time.\n" +
        errors_table("device", grouped_by(evaluation, &HeldOutRun::device)) +
        errors_table("model", grouped_by(evaluation, &HeldOutRun::model)) + "\n" + text_plot(evaluation.runs));
  }
  return 0;
}

}  // namespace

void declare_evaluate_command(CommandLine& line, Arguments& to) {
  const auto plot_file = std::make_shared<std::optional<std::string>>();
  add_command(
      line, to, {"runs evaluate"}, "Show how well the runs are predicted when their model is held out",
      [plot_file](const Arguments& arguments) { return evaluate_command(arguments, *plot_file); },
      "  plimsoll runs evaluate\n  plimsoll runs evaluate --plot errors.svg")
      .text("--plot", "FILE", *plot_file, "Write the plot as SVG, with intervals and the roofline");
}

}  // namespace plimsoll
