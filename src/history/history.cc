#include "history/history.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "base/fail.h"
#include "base/strings.h"
#include "history/history_file.h"
#include "os/system_info.h"

namespace plimsoll {
namespace {

void warn_once(std::vector<Finding>& findings, const std::string& code, const std::string& detail) {
  if (std::ranges::count(findings, code, &Finding::code) == 0)
    findings.push_back({Finding::Level::kWarning, code, detail});
}

/// A query's conditions, each with its parameter.
struct RunFilter {
  std::string sql = "WHERE 1";
  std::vector<FieldValue> values;

  explicit RunFilter(const RunQuery& query) {
    for (const auto& [column, value] :
         {std::pair{"engine", query.engine}, {"machine", query.machine}, {"device", query.device}}) {
      if (value.empty()) continue;
      sql += fmt::format(" AND {} = ?", column);
      values.emplace_back(record_text(value));
    }
  }
};

/// The file may have been edited, so its values are checked like any other input.
std::optional<RunRecord> run_in(const Statement& row, std::vector<Finding>& findings) {
  RunRecord run;
  try {
    int column = 0;
    for (const RunField& field : run_fields()) field.set(run, row.column(column++));
    check_run(run);
  } catch (const Error& error) {
    warn_once(findings, "bad_stored_run",
              fmt::format("the run \"{}\" in the history is left out: {}", run.id, cause_of(error)));
    return std::nullopt;
  }
  return run;
}

/// With what the allocator adds. Short strings are inside their owners.
uint64_t heap_bytes_of(const RunRecord& run) {
  constexpr uint64_t kMapNodeBytes = 112;
  const auto text_bytes = [](const std::string& text) { return text.size() < 16 ? 0 : text.capacity() + 24; };
  uint64_t bytes = 0;
  for (const std::string* text :
       {&run.id, &run.source, &run.machine, &run.build, &run.engine, &run.device, &run.kernels, &run.model,
        &run.fingerprint, &run.family, &run.precision, &run.mode, &run.weights, &run.kv, &run.draft}) {
    bytes += text_bytes(*text);
  }
  for (const auto& [key, value] : run.settings) bytes += kMapNodeBytes + text_bytes(key) + text_bytes(value);
  constexpr uint64_t kSecondsNodeBytes = 80;
  for (const auto* seconds :
       {&run.prefill.cost_model_seconds, &run.prefill.measured_seconds, &run.decode.cost_model_seconds,
        &run.decode.measured_seconds, &run.prefill.cost_model_rates, &run.decode.cost_model_rates}) {
    for (const auto& [key, value] : *seconds) bytes += kSecondsNodeBytes + text_bytes(key);
  }
  return bytes;
}

std::vector<RunRecord> newest_runs(const std::filesystem::path& file, const RunQuery& query, HistoryAccess access,
                                   uint64_t most_bytes, std::vector<Finding>& findings) {
  const RunFilter filter(query);
  const uint64_t limit = std::min<uint64_t>(std::max(query.limit, 0), most_bytes / sizeof(RunRecord));
  std::vector<RunRecord> runs;
  const auto read = [&](Database& database) {
    Statement rows(database, fmt::format("SELECT {} FROM runs {} ORDER BY time DESC, rowid DESC LIMIT {}",
                                         run_columns(), filter.sql, limit));
    rows.with(filter.values);
    runs.reserve(std::min<uint64_t>(limit, History::kRecentBytes / sizeof(RunRecord)));
    for (uint64_t bytes = 0; rows.step();) {
      std::optional<RunRecord> run = run_in(rows, findings);
      if (!run) continue;
      if ((bytes += sizeof(RunRecord) + heap_bytes_of(*run)) > most_bytes) break;
      runs.push_back(std::move(*run));
    }
  };
  if (use_history_file(file, access, findings, read)) runs.clear();
  return runs;
}

/// How much an imported run can teach: nothing without the cost model's figure, and less with a guessed shape.
int calibration_value(const RunRecord& run) {
  if (!run.prefill.cost_model_tps && !run.decode.cost_model_tps) return 0;
  const auto shape = run.settings.find("shape");
  return shape != run.settings.end() && shape->second == "guessed" ? 1 : 2;
}

class RunWriter {
 public:
  explicit RunWriter(Database& database)
      : select_(database, fmt::format("SELECT {} FROM runs WHERE id = ?", run_columns())),
        select_fuller_(database, "SELECT 1 FROM runs WHERE id > ?1 || '.' AND id < ?1 || '/' LIMIT 1"),
        remove_(database, "DELETE FROM runs WHERE id = ?"),
        insert_(database, fmt::format("INSERT OR REPLACE INTO runs ({}) VALUES ({})", run_columns(),
                                      fmt::join(std::string(run_fields().size(), '?'), ", "))) {}

  void write(const RunRecord& run, History::Added& counts) {
    if (select_fuller_.with({run.id}).step()) return;
    bool completes = select_.with({run.id}).step();
    if (completes) {
      std::vector<Finding> unused;
      const std::optional<RunRecord> stored = run_in(select_, unused);
      if (stored && calibration_value(*stored) >= calibration_value(run)) return;
    }
    for (size_t dot = run.id.find('.'); dot != std::string::npos; dot = run.id.find('.', dot + 1)) {
      if (!select_.with({run.id.substr(0, dot)}).step()) continue;
      remove_.with({run.id.substr(0, dot)}).step();
      completes = true;
    }
    values_.clear();
    for (const RunField& field : run_fields()) values_.push_back(field.get(run));
    insert_.with(values_).step();
    ++(completes ? counts.completed : counts.added);
  }

 private:
  Statement select_;
  Statement select_fuller_;
  Statement remove_;
  Statement insert_;
  std::vector<FieldValue> values_;
};

std::string random_run_id() {
  std::random_device random;
  // The letter keeps a spreadsheet from reading it as a number.
  return fmt::format("r{:08x}{:08x}{:08x}", random(), random(), random());
}

}  // namespace

History::History(const std::filesystem::path& home, std::vector<Finding>& findings)
    : file_(home.empty() ? home : home / "history.sqlite3"), findings_(findings) {}

bool History::run_or_warn(const std::function<void()>& action) {
  if (!history_is_on()) return false;
  try {
    action();
    return true;
  } catch (const Error& error) {
    warn_once(findings_, error.code(), error.what());
    return false;
  }
}

bool History::record(RunRecord run) {
  return run_or_warn([&] {
    if (run.id.empty()) run.id = random_run_id();
    if (run.time_ms == 0) run.time_ms = milliseconds_now();
    normalize_run(run);
    add({&run, 1});
  });
}

std::vector<RunRecord> History::recent(const RunQuery& query) {
  std::vector<RunRecord> runs;
  run_or_warn([&] { runs = newest_runs(file_, query, HistoryAccess::kQuickRead, kRecentBytes, findings_); });
  return runs;
}

std::optional<std::string> History::note(std::string_view machine, std::string_view key) {
  FieldValue value;
  run_or_warn([&] {
    use_history_file(file_, HistoryAccess::kQuickReadOnly, findings_, [&](Database& database) {
      Statement select(database, "SELECT value FROM notes WHERE machine = ? AND key = ?");
      if (select.with({std::string(machine), std::string(key)}).step()) value = select.column(0);
    });
  });
  const auto* text = std::get_if<std::string>(&value);
  return text != nullptr ? std::optional(*text) : std::nullopt;
}

bool History::set_note(std::string_view machine, std::string_view key, std::string_view value) {
  return run_or_warn([&] {
    use_history_file(file_, HistoryAccess::kWrite, findings_, [&](Database& database) {
      Statement(database, "INSERT OR REPLACE INTO notes (machine, key, value) VALUES (?, ?, ?)")
          .with({std::string(machine), std::string(key), std::string(value)})
          .step();
    });
  });
}

History::Added History::add(std::span<const RunRecord> runs) {
  Added counts;
  use_history_file(file_, HistoryAccess::kWrite, findings_, [&](Database& database) {
    counts = {};
    RunWriter writer(database);
    for (const RunRecord& run : runs) writer.write(run, counts);
  });
  return counts;
}

std::vector<RunRecord> History::newest(const RunQuery& query) {
  return newest_runs(file_, query, HistoryAccess::kRead, UINT64_MAX, findings_);
}

void History::for_each(const RunQuery& query, const std::function<void(const RunRecord&)>& visit) {
  constexpr int kPageRows = 512;
  const auto rowid_column = static_cast<int>(run_fields().size());
  RunFilter filter(query);
  // Walking the index of times reads each row once. With another, every page would sort them all.
  const std::string sql = fmt::format(
      "SELECT {}, rowid, time FROM runs INDEXED BY runs_by_time {} AND (time, rowid) > (?, ?) ORDER BY time, rowid "
      "LIMIT {}",
      run_columns(), filter.sql, kPageRows);
  filter.values.insert(filter.values.end(), 2, -1.0);
  const std::span<FieldValue> last = std::span(filter.values).last(2);

  for (int rows = kPageRows; rows == kPageRows;) {
    std::vector<RunRecord> page;
    rows = 0;
    const auto read = [&](Database& database) {
      Statement select(database, sql);
      for (select.with(filter.values); select.step(); ++rows) {
        if (std::optional<RunRecord> run = run_in(select, findings_)) page.push_back(std::move(*run));
        last[0] = select.column(rowid_column + 1);
        last[1] = select.column(rowid_column);
      }
    };
    if (use_history_file(file_, HistoryAccess::kRead, findings_, read)) {
      fail(ErrorKind::kFailed, "history_damaged",
           "the history was damaged, so not all its runs were read; `sqlite3 {}.damaged-N .recover` may save them",
           file_.string());
    }
    for (const RunRecord& run : page) visit(run);
  }
}

int64_t History::count(const RunQuery& query) {
  const RunFilter filter(query);
  int64_t runs = 0;
  use_history_file(file_, HistoryAccess::kRead, findings_, [&](Database& database) {
    Statement select(database, "SELECT count(*) FROM runs " + filter.sql);
    if (select.with(filter.values).step()) runs = select.integer(0);
  });
  return runs;
}

bool history_is_on() {
  const std::string word(trim_spaces(os::environment_variable("PLIMSOLL_HISTORY")));
  return word.empty() || is_true_word(word);
}

int64_t milliseconds_now() {
  using namespace std::chrono;
  return duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

}  // namespace plimsoll
