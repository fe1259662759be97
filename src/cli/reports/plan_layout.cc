#include "cli/reports/plan_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/units.h"

namespace plimsoll {
namespace {

constexpr size_t kPlanLabelWidth = 11;
constexpr size_t kPlanTextWidth = 88;
constexpr int kMemoryBarCells = 60;

/// In the order of MemoryPlan::parts. The symbols tell the parts apart where there is no colour.
constexpr struct {
  char symbol;
  int colour;
} kPartStyles[] = {{'#', 34}, {'=', 32}, {'%', 35}, {'+', 36}, {'~', 33}, {'o', 31}};

std::string part_cells(size_t part, size_t count, bool in_colour) {
  std::string cells(count, kPartStyles[part].symbol);
  return in_colour && count > 0 ? fmt::format("\x1b[{}m{}\x1b[0m", kPartStyles[part].colour, cells) : cells;
}

}  // namespace

std::string labelled(std::string_view label, std::string_view text, bool wraps) {
  std::string lines;
  while (wraps && text.size() > kPlanTextWidth) {
    const size_t space = text.rfind(' ', kPlanTextWidth);
    if (space == std::string_view::npos) break;
    lines += fmt::format("{:{}}{}\n", std::exchange(label, ""), kPlanLabelWidth, text.substr(0, space));
    text.remove_prefix(space + 1);
  }
  return lines + fmt::format("{:{}}{}\n", label, kPlanLabelWidth, text);
}

std::string memory_bar(const MemoryPlan& memory, uint64_t budget_bytes, bool in_colour) {
  const auto whole = static_cast<double>(std::max({memory.peak_bytes, budget_bytes, uint64_t{1}}));
  const auto cells_of = [&](uint64_t bytes) {
    return static_cast<size_t>(std::lround(kMemoryBarCells * std::min(1.0, static_cast<double>(bytes) / whole)));
  };
  std::string bar;
  std::string key;
  uint64_t bytes_so_far = 0;
  size_t cells = 0;
  const auto parts = memory.parts();
  for (size_t part = 0; part < parts.size(); ++part) {
    const auto& [what, bytes] = parts[part];
    if (bytes == 0) continue;
    bytes_so_far += bytes;
    const size_t end = std::max<size_t>(1, cells_of(bytes_so_far));
    bar += part_cells(part, end - std::exchange(cells, end), in_colour);
    key += labelled("", fmt::format("{} {:10}{:>10}", part_cells(part, 1, in_colour), what, format_bytes(bytes)));
  }
  std::string text = labelled("", "[" + bar + std::string(kMemoryBarCells - cells, '.') + "]");
  if (memory.peak_bytes > budget_bytes) text += labelled("", std::string(cells_of(budget_bytes), ' ') + "^ budget");
  return text + key;
}

TextTable::TextTable(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    to_the_right_.push_back(heading.starts_with('>'));
    if (to_the_right_.back()) heading.erase(0, 1);
  }
  add(std::move(headings));
}

std::string TextTable::text() const {
  std::vector<size_t> widths(to_the_right_.size());
  for (const auto& cells : rows_) {
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::string lines;
  for (const auto& cells : rows_) {
    for (size_t i = 0; i < cells.size(); ++i) {
      if (widths[i] == 0) continue;
      lines +=
          to_the_right_[i] ? fmt::format("{:>{}}  ", cells[i], widths[i]) : fmt::format("{:{}}  ", cells[i], widths[i]);
    }
    lines.erase(lines.find_last_not_of(' ') + 1);
    lines += '\n';
  }
  return lines;
}

}  // namespace plimsoll
