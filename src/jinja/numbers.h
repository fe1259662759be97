#pragma once

// Converts numbers to and from text, as Python spells them, whatever the locale.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace plimsoll::jinja {

/// Python's int(text, base); nothing if it is no integer. One beyond 64 bits is an error.
std::optional<int64_t> parse_integer(std::string_view text, int64_t base);
/// Python's float(text).
std::optional<double> parse_real(std::string_view text);
/// Python's int(number).
int64_t truncate_real(double number);

std::string real_repr(double number);
/// `style` is printf's 'e', 'f' or 'g'.
std::string format_real(double number, char style, int64_t precision);

[[noreturn]] void reject_overflow();

}  // namespace plimsoll::jinja
