#pragma once

// Throws errors whose messages are formatted and safe to print.

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "plimsoll/error.h"

namespace plimsoll {

/// Makes untrusted text safe for a terminal line: control characters and invalid UTF-8 become \xNN, and text
/// beyond `limit` bytes becomes "...".
std::string printable(std::string_view text, size_t limit = 120);

[[noreturn]] void throw_error(ErrorKind kind, std::string_view code, fmt::string_view format, fmt::format_args args);

/// fmt 8 has only the conversion, which fmt 12 deprecates.
template <class Format>
fmt::string_view text_of_format(const Format& format) {
#if FMT_VERSION >= 100000
  return format.get();
#else
  return format;
#endif
}

/// Throws an Error. The message reads "cause; remedy", and is made printable, so it may quote untrusted text.
template <class... Args>
[[noreturn]] void fail(ErrorKind kind, std::string_view code, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(kind, code, text_of_format(format), fmt::make_format_args(args...));
}

/// The message without its remedy, valid as long as `error` is.
inline std::string_view cause_of(const Error& error) {
  const std::string_view message = error.what();
  return message.substr(0, message.rfind("; "));
}

}  // namespace plimsoll
