#pragma once

// Draws the bars, tables and labelled lines of a plan. Each is whole lines.

#include <string>
#include <string_view>
#include <vector>

#include "plan/plan.h"

namespace plimsoll {

/// A label, and a text that is wrapped to stay beside it.
std::string labelled(std::string_view label, std::string_view text, bool wraps = false);

/// A bar as long as the larger of the peak and the budget, and a key with each part's size.
std::string memory_bar(const MemoryPlan& memory, uint64_t budget_bytes, bool in_colour);

class TextTable {
 public:
  /// A heading that starts with '>' is over a column of figures, aligned to the right.
  explicit TextTable(std::vector<std::string> headings);
  void add(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }
  std::string text() const;

 private:
  std::vector<bool> to_the_right_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace plimsoll
