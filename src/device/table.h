#pragma once

// Reads the device catalogue's CSV tables, as people and spreadsheets save them. Every fault is a kUsage error that
// names the file and the line.

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

struct TableCell {
  std::string text;  ///< Trimmed, and never empty.
  std::string_view file;
  std::string_view column;
  size_t line = 0;
  size_t position = 0;  ///< The first column is 1.
  bool among_semicolons = false;

  /// `expected` finishes the sentence "write ...".
  [[noreturn]] void reject(std::string_view expected) const;
  /// With a decimal point or a decimal comma. Refuses "1,010", which could be either.
  double number(double least, double most) const;
  bool yes_or_no() const;
};

/// The cells that hold something, by column.
using TableRow = std::map<std::string_view, TableCell>;

/// The header is the first row that has `columns[0]`, in any letter case; every row must fill that column. Other
/// columns are skipped, unless they look like a slip for one of `columns`. The rows refer to `file` and `columns`.
std::vector<TableRow> read_table(std::string bytes, std::string_view file, std::span<const std::string_view> columns);

}  // namespace plimsoll
