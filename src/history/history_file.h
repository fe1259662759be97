#pragma once

// Opens the history's file, creates its tables, and sets it aside if it is damaged.

#include <functional>
#include <vector>

#include "base/finding.h"
#include "history/sqlite.h"

namespace plimsoll {

enum class HistoryAccess {
  kQuickReadOnly,  ///< A quick read that leaves a damaged file in place, for a caller that cannot show the warning.
  kQuickRead,      ///< Reads, and soon gives up on a file that is locked.
  kRead,
  kWrite,  ///< Makes the file if there is none.
};

/// Runs `work` in one transaction; a read of a history that does not exist runs nothing. A damaged file is set aside
/// with a warning, and `work` starts again. Returns whether that happened. Throws kFailed.
bool use_history_file(const std::filesystem::path& file, HistoryAccess access, std::vector<Finding>& findings,
                      const std::function<void(Database&)>& work);

/// The columns of the table `runs`, in the order of run_fields().
std::string run_columns();

}  // namespace plimsoll
