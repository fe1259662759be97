#pragma once

// Reads a prompt and prints its answer, for `run` and `profile`.

#include "api/answering.h"
#include "api/session.h"
#include "cli/arguments.h"

namespace plimsoll {

/// Throws kUsage for flags that contradict each other.
void check_answer_flags(const Arguments& arguments);

/// For the input of -p, -f, --tokens and standard input.
chat::Job read_job(const Arguments& arguments, const Model& model);

/// Generates until Ctrl-C at the latest. Afterwards the plan's prediction is for the lengths that actually ran.
Generation generate_until_interrupt(Session& session, const Model& model, PlannedRun& run, const chat::Job& job,
                                    GenerationListener listener);

/// `report` is `generation_json`'s. The text and the log-probabilities are added a piece at a time: whole, they would
/// pass the planned peak.
void print_generation_json(const Generation& generation, const chat::Job& job, const Model& model, const Json& report);

}  // namespace plimsoll
