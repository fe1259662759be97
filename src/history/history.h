#pragma once

// Keeps the runs that predictions learn from, in one SQLite file in the home folder.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/finding.h"
#include "history/run_record.h"

namespace plimsoll {

/// An empty field matches every run. An engine with a machine or a device is looked up by an index.
struct RunQuery {
  std::string engine;
  std::string machine;
  std::string device;
  int limit = 512;  ///< The newest so many.
};

/// Each call opens the file, does one transaction and closes it, so nothing is held while a model runs. A damaged file
/// is set aside, and the call goes on with a new one. Reading never creates the file.
class History {
 public:
  static constexpr int kSchemaVersion = 1;
  /// The most that the records of `recent` take. It gives fewer than the limit rather than more than this.
  static constexpr uint64_t kRecentBytes = uint64_t{2} << 20;
  /// What using the history adds to a process: those records, SQLite's cache, and the code that is paged in.
  static constexpr uint64_t kMemoryBytes = kRecentBytes + (uint64_t{3} << 20);

  /// Warnings are added to `findings`, once for each code. An empty `home` is a history that cannot be used.
  History(const std::filesystem::path& home, std::vector<Finding>& findings);

  const std::filesystem::path& file() const { return file_; }

  // These serve plans and runs, which a history must never stop: a failure is a warning, and gives nothing. They do
  // nothing if the history is turned off.

  /// Gives the run an id and a time if it has none. False if it was not kept.
  bool record(RunRecord run);
  /// Newest first.
  std::vector<RunRecord> recent(const RunQuery& query);
  /// Small values that outlast a process, such as the winners of `tune`, by machine and key.
  std::optional<std::string> note(std::string_view machine, std::string_view key);
  bool set_note(std::string_view machine, std::string_view key, std::string_view value);

  // These serve `runs`. They throw kFailed, and work even if the history is turned off.

  struct Added {
    size_t added = 0;
    size_t completed = 0;  ///< Runs that were there, and are now better described.
  };
  /// All the runs or none. An id that continues another after a dot is the same run, of which more is known.
  Added add(std::span<const RunRecord> runs);
  /// Newest first.
  std::vector<RunRecord> newest(const RunQuery& query);
  /// One at a time, oldest first, whatever the query's limit. The file is not locked while `visit` runs.
  /// Throws if the file is damaged, so that what is left is never taken for the whole.
  void for_each(const RunQuery& query, const std::function<void(const RunRecord&)>& visit);
  /// Ignores the query's limit.
  int64_t count(const RunQuery& query);

 private:
  /// False if the history is off, or if `action` fails.
  bool run_or_warn(const std::function<void()>& action);

  std::filesystem::path file_;
  std::vector<Finding>& findings_;
};

/// False if PLIMSOLL_HISTORY is set to anything but on, 1, yes or true, so that a slip never records a run.
bool history_is_on();

int64_t milliseconds_now();

}  // namespace plimsoll
