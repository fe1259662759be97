#pragma once

// Finds results in text as people save or paste it: JSON objects, and the rows of CSV and Markdown tables, with titles
// and log lines around and between them.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "plimsoll/error.h"

namespace plimsoll {

/// Which characters the numbers of a file were seen to use before their decimals.
struct DecimalMarks {
  bool point = false;
  bool comma = false;
};

/// Its faults are kUsage errors that name the column. A column is found whatever its case, spaces and underscores.
class ImportedRow {
 public:
  size_t line = 0;
  bool is_json = false;
  bool among_semicolons = false;
  std::function<DecimalMarks()> marks_of_file;  ///< Asked only of a number that could be read in two ways.

  void add(std::string_view heading, std::string cell);
  /// Whether there is such a column, even if the cell is empty.
  bool has(std::string_view column) const;
  /// Empty if there is no such column.
  std::string_view text(std::string_view column) const;
  /// Each of these gives nothing for an empty cell.
  std::optional<double> number(std::string_view column, bool is_whole) const;
  std::optional<bool> flag(std::string_view column) const;
  /// ISO 8601, as milliseconds since 1970. Without a zone it is UTC.
  std::optional<int64_t> time(std::string_view column) const;

  /// For a part of a cell. Takes a decimal point or comma, and separators between thousands.
  double number_in(std::string_view part, std::string_view column, bool is_whole) const;
  /// `expected` finishes the sentence "write ...".
  [[noreturn]] void reject(std::string_view column, std::string_view expected) const;

 private:
  std::map<std::string, std::string> cells_;
};

std::string heading_letters(std::string_view heading);
/// Adds what a cell that starts with a number shows beyond doubt.
void note_decimal_marks(std::string_view cell, DecimalMarks& marks);

[[noreturn]] void fail_imported_row(std::string_view file, size_t line, const Error& error);

/// Calls `on_row` for each result and `on_other_line` for each other line, in order. Throws kUsage, with the file's
/// name and the line, for a damaged row and for any error of `on_row`.
void scan_imported_rows(std::string_view text, std::string_view file,
                        const std::function<void(const ImportedRow&)>& on_row,
                        const std::function<void(std::string_view)>& on_other_line);

}  // namespace plimsoll
