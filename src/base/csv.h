#pragma once

// Decodes CSV text as people and spreadsheets save it, and splits it into records.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

/// UTF-8 with "\n" for any line ending. Bytes that are not UTF-8 are taken for Latin-1, which old spreadsheets save.
/// Nothing if the bytes are not text.
std::optional<std::string> table_text(std::string bytes);

/// Takes one record from the front of `rest`, and trims its fields. Nothing if a quote is left open.
std::optional<std::vector<std::string>> take_record(std::string_view& rest, char delimiter);

/// Those that a header may be split at, in the order in which to try them.
constexpr char kCsvDelimiters[] = {',', ';', '\t', '|'};

/// Whether a cell is empty, or says so with "-", "n/a" or the like.
bool is_blank_cell(std::string_view cell);

/// In lower case, with only its letters, its digits and the bytes of `keep`.
std::string normalize_heading(std::string_view heading, std::string_view keep = "");

/// A finite number, with `mark` before its decimals and any usual separator between its thousands.
std::optional<double> number_with_mark(std::string_view text, char mark);

}  // namespace plimsoll
