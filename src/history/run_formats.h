#pragma once

// Writes a run as `runs export` does, and reads it back for `runs import`.

#include <string>

#include "base/json.h"
#include "history/imported_rows.h"
#include "history/run_record.h"

namespace plimsoll {

/// The fields of run_fields(), and each phase's scaled features.
Json run_json(const RunRecord& run);
/// Each ends with a newline. No cell can be taken for a formula.
std::string run_csv_header();
std::string run_csv_row(const RunRecord& run);

/// Throws kUsage.
RunRecord exported_run(const ImportedRow& row);

/// "2026-01-31T09:30:00.000Z"
std::string iso_time(int64_t milliseconds);

}  // namespace plimsoll
