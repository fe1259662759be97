#include "history/run_import.h"

#include <algorithm>

#include "base/csv.h"
#include "base/fail.h"
#include "base/utf8.h"
#include "history/bench_runs.h"
#include "history/run_formats.h"

namespace plimsoll {
namespace {

/// Without a terminal's colours, and with a web page's no-break spaces as plain ones.
void make_plain(std::string& text) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = std::string_view(text).substr(at);
    if (rest.starts_with("\x1b[")) {
      at += std::min(rest.find_first_not_of("0123456789;", 2), rest.size() - 1) + 1;
    } else if (rest.starts_with("\u00a0") || rest.starts_with("\u202f")) {
      at += decode_utf8(rest).length;
      text[kept++] = ' ';
    } else {
      text[kept++] = text[at++];
    }
  }
  text.resize(kept);
}

/// One finding for all the rows of which the same thing is said.
class RowFindings {
 public:
  void add(const Finding& note, size_t line) {
    const auto [place, is_new] = places_.try_emplace(note.detail, notes_.size());
    if (is_new) notes_.push_back({note, line, 0});
    ++notes_[place->second].rows;
  }

  void report(std::string_view file, std::vector<Finding>& findings) const {
    for (const Note& note : notes_) {
      const std::string others = note.rows > 1 ? fmt::format(" and {} more", note.rows - 1) : "";
      const std::string detail = fmt::format("{}, line {}{}: {}", file, note.first_line, others, note.finding.detail);
      findings.push_back({note.finding.level, note.finding.code, printable(detail, 1024)});
    }
  }

 private:
  struct Note {
    Finding finding;
    size_t first_line;
    size_t rows;
  };

  std::vector<Note> notes_;
  std::map<std::string, size_t> places_;
};

void add_bench_runs(const std::vector<BenchRow>& rows, std::string_view file, const BenchImportOptions& setting,
                    ImportedRuns& imported) {
  BenchRunConverter runs(setting);
  RowFindings notes;
  for (const BenchRow& row : rows) {
    std::vector<Finding> said;
    if (row.prompt_tokens > 0 && row.generated_tokens > 0) {
      said.push_back({Finding::Level::kWarning, "mixed_test",
                      "skipped, since one speed for a prompt and an answer together (-pg) is that of neither phase"});
      ++imported.skipped;
    } else {
      try {
        imported.runs.push_back(runs.run_of(row, said));
      } catch (const Error& error) {
        fail_imported_row(file, row.line, error);
      }
    }
    for (const Finding& note : said) notes.add(note, row.line);
  }
  notes.report(file, imported.findings);
}

}  // namespace

void import_runs(std::string bytes, std::string_view file, const BenchImportOptions& setting, ImportedRuns& imported) {
  std::optional<std::string> text = table_text(std::move(bytes));
  if (!text) {
    fail(ErrorKind::kUsage, "bad_run", "{} is not a text file; save it as CSV, or give what `runs export` writes",
         file);
  }
  make_plain(*text);
  BenchReader bench;
  size_t rows = 0;
  const auto on_row = [&](const ImportedRow& row) {
    ++rows;
    if (is_bench_row(row)) return bench.add_row(row);
    if (!row.has("decode_tokens") && !row.has("id")) {
      fail(ErrorKind::kUsage, "bad_run",
           "this is neither Plimsoll's run nor llama-bench's; give what `runs export` or llama-bench writes");
    }
    imported.runs.push_back(exported_run(row));
  };
  scan_imported_rows(*text, file, on_row, [&](std::string_view line) { bench.add_log_line(line); });
  // An empty history exports nothing, or a header alone.
  const bool is_empty_export = text->empty() || *text == run_csv_header();
  if (rows == 0 && !is_empty_export) {
    fail(ErrorKind::kUsage, "no_runs",
         "{} holds no runs; give what `runs export` writes, or llama-bench's JSON, JSONL, CSV or Markdown with its "
         "header",
         file);
  }
  if (rows == 0)
    imported.findings.push_back({Finding::Level::kWarning, "no_runs", printable(file, 1024) + " is empty"});
  add_bench_runs(bench.finish(), file, setting, imported);
}

}  // namespace plimsoll
