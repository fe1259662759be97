#pragma once

// The memory of nlohmann's lexer, which both of our JSON readers use.

#include <cstdint>
#include <string_view>

namespace plimsoll {

/// The most that it holds for the longest token of `text`.
uint64_t json_lexer_bytes(std::string_view text);

}  // namespace plimsoll
