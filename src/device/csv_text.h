#pragma once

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

}  // namespace plimsoll
