// The values of a ImportedRow.

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/ascii.h"
#include "base/csv.h"
#include "base/fail.h"
#include "base/strings.h"
#include "history/imported_rows.h"

namespace plimsoll {
namespace {

/// Reads a time from left to right. Once a part is missing, it stays failed.
class TimeReader {
 public:
  explicit TimeReader(std::string_view text) : rest_(text) {}

  bool take(std::string_view any_of) { return consume_one_of(rest_, any_of) != 0; }
  int digits(size_t count, int most, std::string_view after = {}) {
    failed_ =
        failed_ || (!after.empty() && !take(after)) || rest_.size() < count || !is_all_digits(rest_.substr(0, count));
    if (failed_) return 0;
    const auto value = static_cast<int>(leading_number(rest_.substr(0, count)).value_or(0));
    rest_.remove_prefix(count);
    failed_ = value > most;
    return value;
  }
  int milliseconds() {
    int total = 0;
    for (int unit = 100; !failed_ && is_all_digits(rest_.substr(0, 1)); unit /= 10) total += unit * digits(1, 9);
    return total;
  }
  int minutes_east() {
    take(" ");
    const int sign = take("+") ? 1 : take("-") ? -1 : 0;
    if (sign == 0) {
      if (rest_ == "z" || rest_ == "utc") rest_ = {};
      return 0;
    }
    const int hours = digits(2, 23);
    take(":");
    return sign * (60 * hours + (rest_.empty() ? 0 : digits(2, 59)));
  }
  bool is_whole() const { return !failed_ && rest_.empty(); }

 private:
  std::string_view rest_;
  bool failed_ = false;
};

}  // namespace

// llama-bench has both "t/s" and "ts".
std::string heading_letters(std::string_view heading) { return normalize_heading(heading, "/"); }

void note_decimal_marks(std::string_view cell, DecimalMarks& marks) {
  const std::string_view digits = cell.substr(0, cell.find(' '));
  if (digits.find_first_of(".,") == std::string_view::npos) return;
  const bool has_point = number_with_mark(digits, '.').has_value();
  const bool has_comma = number_with_mark(digits, ',').has_value();
  marks.point = marks.point || (has_point && !has_comma);
  marks.comma = marks.comma || (has_comma && !has_point);
}

void ImportedRow::add(std::string_view heading, std::string cell) {
  cells_[heading_letters(heading)] = std::move(cell);
}

bool ImportedRow::has(std::string_view column) const { return cells_.contains(heading_letters(column)); }

std::string_view ImportedRow::text(std::string_view column) const {
  const auto found = cells_.find(heading_letters(column));
  return found == cells_.end() ? std::string_view() : found->second;
}

void ImportedRow::reject(std::string_view column, std::string_view expected) const {
  if (text(column).empty()) fail(ErrorKind::kUsage, "bad_run", "{} is missing; write {}", column, expected);
  fail(ErrorKind::kUsage, "bad_run", "{} cannot be \"{}\"; write {}", column, printable(text(column), 40), expected);
}

double ImportedRow::number_in(std::string_view part, std::string_view column, bool is_whole) const {
  if (is_all_digits(part) || is_json) {
    if (const std::optional<double> value = parse_exact<double>(part); value && std::isfinite(*value)) return *value;
  }
  std::optional<double> with_point = number_with_mark(part, '.');
  std::optional<double> with_comma = number_with_mark(part, ',');
  if (!with_point && !with_comma) reject(column, "a number");
  if (!with_point || !with_comma || with_point == with_comma) return with_point ? *with_point : *with_comma;

  // Such as "1,234".
  const DecimalMarks marks = is_json ? DecimalMarks{} : marks_of_file();
  if (marks.point != marks.comma) return marks.point ? *with_point : *with_comma;
  const auto [decimal, thousands] = std::minmax(*with_point, *with_comma);
  if (is_whole && decimal != std::floor(decimal)) return thousands;
  if (!marks.comma && !among_semicolons && contains(part, '.')) return *with_point;
  reject(column, "it without a separator between thousands, or with other than three decimals");
}

std::optional<double> ImportedRow::number(std::string_view column, bool is_whole) const {
  if (is_blank_cell(text(column))) return std::nullopt;
  return number_in(text(column), column, is_whole);
}

std::optional<bool> ImportedRow::flag(std::string_view column) const {
  const std::string word = lower_ascii(text(column));
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  const std::optional<double> value = number(column, true);
  if (value && value != 0 && value != 1) reject(column, "0 or 1");
  return value ? std::optional(value == 1) : std::nullopt;
}

std::optional<int64_t> ImportedRow::time(std::string_view column) const {
  namespace chrono = std::chrono;
  const std::string cell = lower_ascii(text(column));
  if (cell.empty()) return std::nullopt;
  TimeReader reader(cell);
  const chrono::year year(reader.digits(4, 9999));
  const chrono::month month(reader.digits(2, 12, "-/"));
  const chrono::year_month_day date(year, month, chrono::day(reader.digits(2, 31, "-/")));
  int64_t minutes = int64_t{chrono::sys_days(date).time_since_epoch().count()} * 24 * 60;
  int64_t milliseconds = 0;
  if (reader.take("t ")) {
    minutes += 60 * reader.digits(2, 23);
    minutes += reader.digits(2, 59, ":");
    if (reader.take(":")) milliseconds = 1000 * reader.digits(2, 60);
    if (reader.take(".,")) milliseconds += reader.milliseconds();
    minutes -= reader.minutes_east();
  }
  if (!reader.is_whole() || !date.ok() || minutes < 0) reject(column, "a time such as 2026-01-31T09:30:00Z");
  return 60000 * minutes + milliseconds;
}

}  // namespace plimsoll
