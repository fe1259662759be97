#include "history/imported_rows.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "base/csv.h"
#include "base/fail.h"
#include "base/json.h"
#include "base/strings.h"

namespace plimsoll {
namespace {

constexpr size_t kLongestSavedRow = size_t{256} << 10;
constexpr int kDeepestSavedRow = 8;
constexpr size_t kNowhere = std::string_view::npos;
using Cells = std::vector<std::string>;

/// Markdown's line under a header.
bool is_table_rule(std::string_view line) {
  return contains(line, '-') && line.find_first_not_of("|-:+ \t,;\">") == kNowhere;
}

/// Such a line is never passed over, since a run would be lost without a word.
bool looks_like_result(std::string_view line) {
  if (contains(line, "avg_ts") || contains(line, "decode_tokens")) return true;
  const auto is_test = [](std::string_view word) {
    return (word.starts_with("pp") || word.starts_with("tg")) && leading_number(word.substr(2));
  };
  return contains(line, "\u00b1") && std::ranges::any_of(split(line, " \t|,;\""), is_test);
}

/// The length of the object that `text` starts with.
size_t object_length(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < std::min(text.size(), kLongestSavedRow) && depth <= kDeepestSavedRow; ++at) {
    const char letter = text[at];
    if (in_string && letter == '\n') break;
    if (in_string && letter == '\\') ++at;
    if (letter == '"') in_string = !in_string;
    if (!in_string && (letter == '{' || letter == '[')) ++depth;
    if (!in_string && (letter == '}' || letter == ']') && --depth == 0) return at + 1;
  }
  fail(ErrorKind::kUsage, "bad_run",
       "the JSON object that starts here is cut short, or is no run; complete it or remove it");
}

struct ImportedHeader {
  Cells headings;
  char delimiter = ',';
  bool has_edges = false;  ///< Its lines start and end with the delimiter, as Markdown's do.

  /// Without the edges, or a spreadsheet's padding.
  Cells trimmed(Cells cells, size_t least) const {
    if (has_edges && !cells.empty() && cells.front().empty()) cells.erase(cells.begin());
    while (cells.size() > least && cells.back().empty()) cells.pop_back();
    return cells;
  }
};

std::optional<ImportedHeader> header_in(std::string_view line) {
  const std::string letters = heading_letters(line);
  if (!contains(letters, "avgts") && !contains(letters, "t/s") && !contains(letters, "decodetokens"))
    return std::nullopt;
  for (const char delimiter : kCsvDelimiters) {
    std::string_view rest = line;
    ImportedHeader header{.delimiter = delimiter, .has_edges = delimiter == '|' && line.starts_with('|')};
    header.headings = header.trimmed(take_record(rest, delimiter).value_or(Cells()), 0);
    std::multiset<std::string> keys;
    for (const std::string& heading : header.headings) keys.insert(heading_letters(heading));
    const bool is_known =
        keys.contains("avgts") || keys.contains("decodetokens") || (keys.contains("t/s") && keys.contains("test"));
    if (!is_known || keys.size() < 2) continue;
    for (const std::string& key : keys) {
      if (!key.empty() && keys.count(key) > 1)
        fail(ErrorKind::kUsage, "bad_run", "two columns are {}; remove one", key);
    }
    return header;
  }
  return std::nullopt;
}

/// A title, a sum, a comment or a log line, among the rows of a table that has no edges.
bool is_non_data_line(const Cells& cells, size_t columns) {
  const auto is_filled = [](const std::string& cell) { return !cell.empty(); };
  const auto filled = static_cast<size_t>(std::ranges::count_if(cells, is_filled));
  if (filled <= 1) return true;
  const std::string& first = *std::ranges::find_if(cells, is_filled);
  if (first.starts_with('#') || heading_letters(first) == "total") return true;
  if (filled >= columns) return false;
  const bool has_label = contains(first, ": ") || first.ends_with(':');
  return has_label || (contains(first, ' ') && 4 * filled < columns);
}

class RowScanner {
 public:
  using OnRow = std::function<void(const ImportedRow&)>;
  using OnOtherLine = std::function<void(std::string_view)>;

  RowScanner(std::string_view text, const OnRow& on_row, const OnOtherLine& on_other_line)
      : text_(text), rest_(text), on_row_(on_row), on_other_line_(on_other_line) {}

  void scan() {
    while (!rest_.empty()) {
      if (!take_object()) take_line();
    }
  }

  size_t line() const { return line_; }

 private:
  void move_to(std::string_view rest) {
    line_ += static_cast<size_t>(std::count(rest_.data(), rest.data(), '\n'));
    rest_ = rest;
  }

  bool take_object() {
    const std::string_view start = trim_start(rest_, " \t[],");
    if (!start.starts_with('{')) return false;
    const std::string_view inside = trim_start(start.substr(1), " \t\n");
    if (!inside.empty() && !inside.starts_with('"')) return false;  // Such as a template in a log.
    if (inside.starts_with("\"runs\"")) {                           // Our own documents hold a list of them.
      move_to(trim_start(inside.substr(std::string_view("\"runs\"").size()), ": "));
      return true;
    }
    const std::string_view object = start.substr(0, object_length(start));
    on_row_(row_of_object(object));
    move_to(start.substr(object.size()));
    return true;
  }

  ImportedRow row_of_object(std::string_view text) {
    Json object;
    try {
      object = Json::parse(text);
    } catch (const Json::exception& error) {
      if (const auto* syntax = dynamic_cast<const Json::parse_error*>(&error)) {
        line_ += static_cast<size_t>(std::ranges::count(text.substr(0, syntax->byte - 1), '\n'));
      }
      fail(ErrorKind::kUsage, "bad_run", "this is not valid JSON; correct it or remove it");
    }
    ImportedRow row;
    row.line = line_;
    row.is_json = true;
    for (const auto& [key, value] : object.items()) {
      if (value.is_array()) {
        row.add(key + "_count", std::to_string(value.size()));
      } else {
        row.add(key, value.is_string() ? value.get<std::string>() : value.is_null() ? "" : dump_json(value, -1));
      }
    }
    return row;
  }

  void take_line() {
    std::string_view next = rest_;
    const std::string_view line = trim_start(consume_line(next), " >");  // Indented or quoted.
    if (line.size() > kLongestSavedRow) fail(ErrorKind::kUsage, "bad_run", "the line is too long for a run; remove it");

    if (std::optional<ImportedHeader> header = header_in(line)) {
      header_ = std::move(header);
      place_ = Place::kInTable;
    } else if (!is_table_rule(line)) {
      const std::optional<Cells> cells = !header_             ? std::nullopt
                                         : header_->has_edges ? edged_cells(line, next.substr(0, next.find('\n')))
                                                              : open_cells(line, next);
      if (cells) {
        on_row_(row_of_cells(*cells));
      } else if (looks_like_result(line)) {
        fail(ErrorKind::kUsage, "bad_run", "this result is damaged, or its table's header is missing; paste it whole");
      } else {
        on_other_line_(line);
      }
    }
    move_to(next);
  }

  std::optional<Cells> edged_cells(std::string_view line, std::string_view next_line) {
    if (!line.starts_with('|')) {
      place_ = Place::kOutside;
      return std::nullopt;
    }
    Cells cells = header_->trimmed(take_record(line, '|').value_or(Cells()), 0);
    for (std::string& cell : cells) std::erase_if(cell, [](char letter) { return letter == '*' || letter == '`'; });
    const auto is_result = [](const std::string& cell) { return contains(cell, "\u00b1"); };
    // The logs and the pages that people paste hold other tables too.
    if (std::ranges::none_of(cells, is_result)) {
      if (is_table_rule(next_line) && next_line.starts_with('|') && place_ != Place::kInTable) place_ = Place::kInOther;
      const bool is_alike = place_ == Place::kOutside && cells.size() == header_->headings.size();
      if (cells.empty() || (place_ != Place::kInTable && !is_alike)) return std::nullopt;
    }
    place_ = Place::kInTable;
    // llama-bench does not escape the bars of a pattern.
    const auto pattern = std::ranges::find(header_->headings, "ot") - header_->headings.begin();
    while (pattern < std::ssize(header_->headings) && cells.size() > header_->headings.size()) {
      cells.erase(cells.begin() + pattern + 1);
    }
    return cells;
  }

  /// Moves `next` on if a quoted cell has several lines.
  std::optional<Cells> open_cells(std::string_view line, std::string_view& next) {
    std::string_view rest(line.data(), std::min<size_t>(rest_.data() + rest_.size() - line.data(), kLongestSavedRow));
    std::optional<Cells> cells = take_record(rest, header_->delimiter);
    if (!cells) fail(ErrorKind::kUsage, "bad_run", "a quote is never closed; close it");
    const bool is_one_line = rest.data() == next.data();
    next = rest_.substr(rest.data() - rest_.data());
    if (is_one_line && is_non_data_line(*cells, header_->headings.size())) return std::nullopt;
    return header_->trimmed(std::move(*cells), header_->headings.size());
  }

  ImportedRow row_of_cells(const Cells& cells) {
    const Cells& headings = header_->headings;
    if (cells.size() != headings.size()) {
      fail(ErrorKind::kUsage, "bad_run", "the row has {} cells, and its header {}; {}", cells.size(), headings.size(),
           cells.size() < headings.size() ? "complete it or remove it"
                                          : "put quotes around a cell that holds the separator");
    }
    ImportedRow row;
    row.line = line_;
    row.among_semicolons = header_->delimiter == ';';
    row.marks_of_file = [this] { return marks_of_file(); };
    for (size_t i = 0; i < cells.size(); ++i) row.add(headings[i], cells[i]);
    return row;
  }

  DecimalMarks marks_of_file() {
    const auto [known, is_new] = marks_.try_emplace(header_->delimiter);
    for (const std::string_view whole : is_new ? split(text_, "\n") : std::vector<std::string_view>()) {
      std::string_view line = whole;
      const Cells cells = take_record(line, header_->delimiter).value_or(Cells());
      if (is_non_data_line(cells, header_->headings.size())) continue;
      for (const std::string& cell : cells) note_decimal_marks(cell, known->second);
    }
    return known->second;
  }

  enum class Place { kOutside, kInTable, kInOther };

  std::string_view text_;
  std::string_view rest_;
  const OnRow& on_row_;
  const OnOtherLine& on_other_line_;
  size_t line_ = 1;
  std::optional<ImportedHeader> header_;
  Place place_ = Place::kOutside;
  std::map<char, DecimalMarks> marks_;  ///< By the delimiter with which the file was split.
};

}  // namespace

void fail_imported_row(std::string_view file, size_t line, const Error& error) {
  fail(ErrorKind::kUsage, error.code(), "{}, line {}: {}. Nothing was imported", file, line, error.what());
}

void scan_imported_rows(std::string_view text, std::string_view file,
                        const std::function<void(const ImportedRow&)>& on_row,
                        const std::function<void(std::string_view)>& on_other_line) {
  RowScanner scanner(text, on_row, on_other_line);
  try {
    scanner.scan();
  } catch (const Error& error) {
    fail_imported_row(file, scanner.line(), error);
  }
}

}  // namespace plimsoll
