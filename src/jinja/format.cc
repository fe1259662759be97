#include "jinja/builtins.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "base/strings.h"
#include "base/utf8.h"
#include "jinja/access.h"
#include "jinja/numbers.h"
#include "jinja/operators.h"
#include "jinja/repr.h"
#include "jinja/text.h"

namespace plimsoll::jinja {
namespace {

/// What the two kinds of pattern can both ask for.
struct FormatSpec {
  std::string_view fill = " ";
  char align = 0;  ///< One of "<>^=", or 0 for the type's own.
  char sign = 0;
  bool prefixed = false;
  char separator = 0;
  int64_t width = 0;
  int64_t precision = -1;
  char type = 0;
};

int64_t take_number(std::string_view& text) {
  int64_t number = 0;
  while (const char digit = consume_one_of(text, "0123456789")) number = add(multiply(number, 10), digit - '0');
  return number;
}

std::string_view take_until(std::string_view& text, std::string_view set) {
  const std::string_view taken = text.substr(0, text.find_first_of(set));
  text.remove_prefix(taken.size());
  return taken;
}

void append_padded(Text& out, std::string_view sign, std::string_view body, const FormatSpec& layout,
                   char usual_align) {
  const char align = layout.align != 0 ? layout.align : usual_align;
  const int64_t gap = std::max<int64_t>(0, layout.width - static_cast<int64_t>(sign.size() + count_characters(body)));
  const int64_t before = align == '<' ? 0 : align == '^' ? gap / 2 : gap;
  if (align == '=') out += sign;
  append_repeated(out, layout.fill, before);
  if (align != '=') out += sign;
  out += body;
  append_repeated(out, layout.fill, gap - before);
}

void append_text(Text& out, std::string_view text, const FormatSpec& layout, char usual_align) {
  if (layout.precision >= 0) text = text.substr(0, character_offset(text, layout.precision));
  append_padded(out, "", text, layout, usual_align);
}

std::string integer_digits(int64_t number, const FormatSpec& layout) {
  const int base = layout.type == 'b' ? 2 : layout.type == 'o' ? 8 : contains("xX", layout.type) ? 16 : 10;
  const uint64_t magnitude = number < 0 ? 0 - static_cast<uint64_t>(number) : number;
  char buffer[64];
  std::string digits(buffer, std::to_chars(buffer, std::end(buffer), magnitude, base).ptr);
  if (layout.precision > 100) reject("a precision is above 100");
  if (layout.precision > std::ssize(digits)) digits.insert(0, layout.precision - digits.size(), '0');
  return digits;
}

std::string real_digits(double magnitude, const FormatSpec& layout) {
  const int64_t precision = layout.precision < 0 ? 6 : layout.precision;
  if (layout.type == '%') return format_real(magnitude * 100, 'f', precision) + '%';
  if (layout.type != 0) return format_real(magnitude, static_cast<char>(layout.type | 0x20), precision);
  if (layout.precision >= 0) reject("a format with a precision needs a type, such as 'f'");
  return real_repr(magnitude);
}

void append_number(Text& out, const Value& number, const FormatSpec& layout) {
  spend(8);
  if (layout.type != 0 && !contains("bdoxXeEfFgG%", layout.type)) reject("unknown format '{}'", layout.type);
  const bool integral = contains("bdoxX", layout.type) || (layout.type == 0 && number.is_integral());
  const double real = number.to_real();
  std::string digits = integral ? integer_digits(number.to_int(), layout) : real_digits(std::abs(real), layout);
  if (layout.separator != 0) {
    if (contains("boxX", layout.type) || layout.fill == "0") reject("this use of digit grouping is not supported");
    for (size_t end = std::min(digits.find_first_not_of("0123456789"), digits.size()); end > 3; end -= 3) {
      digits.insert(end - 3, 1, layout.separator);
    }
  }
  std::string sign = std::signbit(real) && !std::isnan(real) ? "-" : layout.sign == '+' ? "+" : "";
  if (sign.empty() && layout.sign == ' ') sign = " ";
  if (layout.prefixed && contains("boxX", layout.type)) sign += {'0', layout.type};
  const Text body = contains("XEFG", layout.type) ? change_case(digits, Case::kUpper) : Text(std::string_view(digits));
  append_padded(out, sign, body, layout, '>');
}

Value to_repr(const Value& value) {
  Text text;
  append_repr(text, value);
  return Value::adopt(std::move(text));
}

FormatSpec take_percent_spec(std::string_view& pattern) {
  FormatSpec layout;
  bool zeros = false;
  while (const char flag = consume_one_of(pattern, "-+ #0")) {
    if (flag == '-') layout.align = '<';
    if (flag == '+' || (flag == ' ' && layout.sign == 0)) layout.sign = flag;
    layout.prefixed |= flag == '#';
    zeros |= flag == '0';
  }
  layout.width = take_number(pattern);
  if (consume_one_of(pattern, ".") != 0) layout.precision = take_number(pattern);
  layout.type = consume_one_of(pattern, "srcdiuoxXeEfFgG");
  if (layout.type == 0) reject("a % format is incomplete or not supported");
  if (contains("iu", layout.type)) layout.type = 'd';
  if (zeros && layout.align == 0 && !contains("src", layout.type)) {
    layout.fill = "0";
    layout.align = '=';
  }
  return layout;
}

Value to_character(const Value& value) {
  if (value.is(Kind::kString) && value.length() == 1) return value;
  const int64_t code = value.to_int();
  if (code < 0 || code > 0x10ffff || is_surrogate(static_cast<char32_t>(code))) reject("{} is not a character", code);
  Text text;
  append_code_point(text, static_cast<char32_t>(code));
  return Value::adopt(std::move(text));
}

void append_percent_field(TracedText& out, const Value& value, const FormatSpec& layout, bool escape) {
  if (contains("src", layout.type)) {
    const Value text = layout.type == 's'   ? to_string(value)
                       : layout.type == 'r' ? to_repr(value)
                                            : to_character(value);
    const Value shown = escape ? to_escaped(text) : text;
    if (layout.precision < 0 && layout.width == 0) return out.append(shown);
    append_text(out.text, shown.text(), layout, '>');
  } else if (layout.type == 'd' && value.is(Kind::kFloat)) {
    append_number(out.text, Value::integer(truncate_real(value.to_real())), layout);
  } else {
    append_number(out.text, value, layout);
  }
}

FormatSpec parse_brace_spec(std::string_view spec, bool for_number) {
  FormatSpec layout;
  const std::string_view first = first_character(spec);
  const bool has_fill = spec.size() > first.size() && contains("<>^=", spec[first.size()]);
  if (has_fill) layout.fill = std::exchange(spec, spec.substr(first.size())).substr(0, first.size());
  layout.align = consume_one_of(spec, "<>^=");
  layout.sign = consume_one_of(spec, "+- ");
  layout.prefixed = consume_one_of(spec, "#") != 0;
  if (consume_one_of(spec, "0") != 0 && !has_fill) {
    layout.fill = "0";
    if (layout.align == 0 && for_number) layout.align = '=';
  }
  layout.width = take_number(spec);
  layout.separator = consume_one_of(spec, ",_");
  if (consume_one_of(spec, ".") != 0) layout.precision = take_number(spec);
  layout.type = consume_one_of(spec, for_number ? "bdoxXeEfFgG%" : "s");
  if (!spec.empty()) reject("the format '{}' is not supported here", printable(spec));
  return layout;
}

Value index_or_name(std::string_view text) {
  return is_all_digits(text) ? Value::integer(take_number(text)) : Value::string(text);
}

/// The value that a field such as `0`, `name.part` or `name[2]` stands for.
Value look_up_field(std::string_view path, const Arguments& arguments, size_t& next_position) {
  const std::string_view head = take_until(path, ".[");
  const Value key = head.empty() ? Value::count(next_position++) : index_or_name(head);
  const Value* found = arguments.named.find(key);
  if (key.is(Kind::kInt) && key.to_int() < std::ssize(arguments.positional))
    found = &arguments.positional[key.to_int()];
  if (found == nullptr) reject("format() has no argument for the field '{}'", printable(head));
  Value value = *found;
  while (const char opener = consume_one_of(path, ".[")) {
    value = opener == '.' ? get_attribute(value, take_until(path, ".["))
                          : get_item(value, index_or_name(take_until(path, "]")));
    consume_one_of(path, "]");
  }
  return value;
}

void append_brace_field(TracedText& out, std::string_view field, const Arguments& arguments, size_t& next_position,
                        bool escape) {
  Value value = look_up_field(take_until(field, "!:"), arguments, next_position);
  if (consume_one_of(field, "!") != 0) {
    const char conversion = consume_one_of(field, "rs");
    if (conversion == 0) reject("format() supports the conversions !r and !s");
    value = conversion == 'r' ? to_repr(value) : to_string(value);
  }
  consume_one_of(field, ":");
  if (escape && !value.is_number()) value = to_escaped(value);
  if (field.empty()) {
    append_str(out, value);
  } else if (value.is_number()) {
    append_number(out.text, value, parse_brace_spec(field, true));
  } else {
    append_text(out.text, value.text(), parse_brace_spec(field, false), '<');
  }
}

}  // namespace

Value format_percent(const Value& pattern, const Value& operand) {
  std::string_view rest = pattern.text();
  spend_on_text(rest);
  const std::span<const Value> values = operand.is(Kind::kTuple) ? operand.items() : std::span(&operand, 1);
  size_t used = 0;
  TracedText out;
  const auto copy_literal = [&] { out.append(pattern, take_until(rest, "%")); };
  for (copy_literal(); consume_one_of(rest, "%") != 0; copy_literal()) {
    if (consume_one_of(rest, "%") != 0) {
      out.text += '%';
      continue;
    }
    const Value* value = nullptr;
    if (consume_one_of(rest, "(") != 0) {
      if (operand.is(Kind::kDict)) value = operand.as<Dict>().find(take_until(rest, ")"));
      consume_one_of(rest, ")");
    } else if (used < values.size()) {
      value = &values[used++];
    }
    if (value == nullptr) reject("a % format has too few arguments");
    append_percent_field(out, *value, take_percent_spec(rest), pattern.is_markup());
  }
  // Python takes anything with [] for a mapping, of which nothing need be used.
  const bool is_mapping = operand.is(Kind::kDict) || operand.is(Kind::kList) || operand.is(Kind::kUndefined);
  if (used < values.size() && !is_mapping) reject("a % format has too many arguments");
  return Value::adopt(std::move(out)).with_markup(pattern.is_markup());
}

Value format_braces(const Value& pattern, const Arguments& arguments) {
  std::string_view rest = pattern.text();
  spend_on_text(rest);
  size_t next_position = 0;
  TracedText out;
  const auto copy_literal = [&] { out.append(pattern, take_until(rest, "{}")); };
  for (copy_literal(); !rest.empty(); copy_literal()) {
    const char brace = consume_one_of(rest, "{}");
    if (consume_one_of(rest, {&brace, 1}) != 0) {
      out.text += brace;
      continue;
    }
    const std::string_view field = take_until(rest, "{}");
    if (brace == '}' || consume_one_of(rest, "}") == 0) reject("format() has a single or nested brace");
    append_brace_field(out, field, arguments, next_position, pattern.is_markup());
  }
  return Value::adopt(std::move(out)).with_markup(pattern.is_markup());
}

}  // namespace plimsoll::jinja
