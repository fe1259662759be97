#pragma once

// A ProfileReport holds what `profile` found, and is written as text, JSON, a page or a trace.

#include <optional>
#include <string>
#include <vector>

#include "api/measured.h"
#include "api/planning/advice.h"
#include "api/planning/planned_run.h"
#include "base/json.h"
#include "cli/output_file.h"
#include "tune/bottleneck.h"

namespace plimsoll {

struct ProfileReport {
  const PlannedRun& run;
  std::string processor;
  MachineLimits limits;
  Measured measured;
  std::vector<PhaseAnalysis> phases;  ///< Those that ran.
  std::optional<std::string> answer;  ///< Its start, if there was a prompt and a tokenizer.
  std::vector<Advice> advice;
};

// text.cc
/// A phase's table, as the terminal and the page show it. The first row has the headings.
std::vector<std::vector<std::string>> phase_table(const PhaseAnalysis& phase);
std::string phase_heading(const PhaseAnalysis& phase);
std::string limits_sentence(const ProfileReport& report);
std::string profile_text(const ProfileReport& report);

/// The fields that `profile` adds to those of `run` or `bench`.
Json profile_json(const ProfileReport& report);

/// One page that needs no other file, and runs no script.
void write_profile_page(const ProfileReport& report, OutputFile& file);

/// In the Trace Event Format, which Perfetto and Chrome open.
void write_trace(const Recording& recording, std::string_view model_name, OutputFile& file);

}  // namespace plimsoll
