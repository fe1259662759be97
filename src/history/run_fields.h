#pragma once

// Flattens a RunRecord into a list of named values. The database's columns, the CSV's and the JSON's keys are all this
// list, so a change to it is a new schema.

#include <functional>
#include <span>
#include <string_view>
#include <variant>

#include "history/run_record.h"

namespace plimsoll {

/// Nothing, for a figure that is not known; a number; or text.
using FieldValue = std::variant<std::monostate, double, std::string>;

struct RunField {
  /// A flag is 0 or 1, a time is milliseconds since 1970, and a map is a JSON object as text.
  enum class Kind { kText, kWhole, kReal, kFlag, kTime, kMap };

  std::string name;
  Kind kind = Kind::kText;
  std::function<FieldValue(const RunRecord&)> get;
  /// Nothing leaves the field as it is. Throws kUsage, with the field's name, for a value that it cannot have.
  std::function<void(RunRecord&, const FieldValue&)> set;
};

/// The id is the first.
std::span<const RunField> run_fields();

/// The rules between fields. Throws kUsage.
void check_run(const RunRecord& run);
/// Makes a run what it would be if it were read back, and checks all of it, so that nothing unreadable is written.
void normalize_run(RunRecord& run);

/// Text as a record holds it: trimmed, short, and safe on a terminal.
std::string record_text(std::string_view text);

}  // namespace plimsoll
