// The filters on text and numbers.
#include <cmath>

#include "base/strings.h"
#include "jinja/access.h"
#include "jinja/builtins.h"
#include "jinja/numbers.h"
#include "jinja/operators.h"
#include "jinja/repr.h"
#include "jinja/text.h"

namespace plimsoll::jinja {
namespace {

Value call_method(std::string_view name, const Value& value, const Arguments& arguments) {
  return find_string_method(name)->function(to_string(value), arguments);
}

Value trim(const Value& value, const Arguments& arguments) { return call_method("strip", value, arguments); }
Value lower(const Value& value, const Arguments& arguments) { return call_method("lower", value, arguments); }
Value upper(const Value& value, const Arguments& arguments) { return call_method("upper", value, arguments); }
Value capitalize(const Value& value, const Arguments& arguments) { return call_method("capitalize", value, arguments); }

Value center(const Value& value, const Arguments& arguments) {
  return call_method("center", value, {.positional = {Parameters(arguments, {"width"}).get(0, Value::integer(80))}});
}

Value length(const Value& value) { return Value::count(value.length()); }
Value safe(const Value& value) { return to_string(value).with_markup(true); }
Value force_escape(const Value& value) { return to_escaped(value.with_markup(false)); }

Value absolute(const Value& value) {
  if (!value.is_integral()) return Value::real(std::abs(value.to_real()));
  return Value::integer(value.to_int() < 0 ? subtract(0, value.to_int()) : value.to_int());
}

/// Unlike str.title(), starts a word only after white space, a hyphen or an opening bracket.
Value title(const Value& value) {
  Text out;
  Text tail;
  bool starts_word = true;
  for_each_character(to_string(value).text(), [&](std::string_view character) {
    if (starts_word) {
      out += change_case(std::exchange(tail, {}), Case::kLower);
      out += change_case(character, Case::kUpper);
    } else {
      tail += character;
    }
    starts_word = is_space(code_point(character)) || contains("-({[<", character);
  });
  out += change_case(tail, Case::kLower);
  return derived_from(to_string(value), std::move(out));
}

Value word_count(const Value& value) {
  size_t words = 0;
  bool in_word = false;
  for_each_character(to_string(value).text(), [&](std::string_view character) {
    const bool was_in_word = std::exchange(in_word, character == "_" || is_alphanumeric(code_point(character)));
    if (in_word && !was_in_word) ++words;
  });
  return Value::count(words);
}

Value or_default(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"default_value", "boolean"});
  return value.is(Kind::kUndefined) || (given.flag(1) && !value.truthy()) ? given.get(0, Value::string("")) : value;
}

Value attribute(const Value& value, const Arguments& arguments) {
  value.require_defined();
  const std::string_view name = Parameters(arguments, {"name"})[0].text();
  return find_attribute(value, name).value_or(Value::undefined(name));
}

Value replace_filter(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"old", "new", "count"});
  return call_method("replace", value.with_markup(false),
                     {.positional = {to_string(given[0]), to_string(given[1]), Value::integer(given.integer(2, -1))}});
}

Value format(const Value& value, const Arguments& arguments) {
  if (arguments.named.entries.empty()) {
    return format_percent(to_string(value), Value::list(arguments.positional, Kind::kTuple));
  }
  if (!arguments.positional.empty()) reject("format takes arguments by position or by name, not both");
  const Value named = Value::dict();
  named.as<Dict>().entries = arguments.named.entries;
  return format_percent(to_string(value), named);
}

Value indent(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"width", "first", "blank"});
  const Value width = given.get(0, Value::integer(4));
  const Value margin = width.is(Kind::kString) ? width : apply(Operator::kMultiply, Value::string(" "), width);
  TracedText out;
  bool is_first = true;
  const Value lines = apply(Operator::kAdd, value.with_markup(false), Value::string("\n"));
  for_each_line(lines.text(), false, [&](std::string_view line) {
    if (!is_first) out.text += '\n';
    if (is_first ? given.flag(1) : !line.empty() || given.flag(2)) out.append(margin);
    out.append(lines, line);
    is_first = false;
  });
  return Value::adopt(std::move(out)).with_markup(value.is_markup());
}

Value truncate(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"length", "killwords", "end", "leeway"});
  const int64_t wanted = given.integer(0, 255);
  const std::string_view end = given.text(2, "...");
  const int64_t leeway = given.integer(3, 5);
  const int64_t kept = subtract(wanted, static_cast<int64_t>(count_characters(end)));
  if (kept < 0 || leeway < 0) reject("truncate's length or leeway is too small");
  if (static_cast<int64_t>(value.length()) <= add(wanted, leeway)) return value;
  std::string_view text = characters_between(value, 0, kept);
  if (!given.flag(1)) text = text.substr(0, find_last(text, " "));
  return apply(Operator::kAdd, substring(value, text).with_markup(value.is_markup()), Value::string(end));
}

std::optional<double> convert_to_real(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.to_real();
  return value.is(Kind::kString) ? parse_real(value.text()) : std::nullopt;
}

Value to_float(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"default"});
  const std::optional<double> number = convert_to_real(value);
  return number ? Value::real(*number) : given.get(0, Value::real(0));
}

Value to_integer(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"default", "base"});
  if (value.is_integral()) return Value::integer(value.to_int());
  if (value.is(Kind::kString)) {
    if (const std::optional<int64_t> exact = parse_integer(value.text(), given.integer(1, 10))) {
      return Value::integer(*exact);
    }
  }
  const std::optional<double> number = convert_to_real(value);
  return number && std::isfinite(*number) ? Value::integer(truncate_real(*number)) : given.get(0, Value::integer(0));
}

Value rounded(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"precision", "method"});
  const int64_t digits = given.integer(0, 0);
  const std::string_view method = given.text(1, "common");
  const double number = value.to_real();
  const double scale = std::pow(10.0, static_cast<double>(digits));
  // Adding zero turns -0.0 into 0.0, as Python's detour through an integer does.
  if (method == "ceil") return Value::real((std::ceil(number * scale) + 0.0) / scale);
  if (method == "floor") return Value::real((std::floor(number * scale) + 0.0) / scale);
  if (method != "common") reject("round's method must be common, ceil or floor");
  if (digits >= 0) {
    if (value.is_integral()) return Value::integer(value.to_int());
    // Through decimal text, because scaling first would round twice.
    return Value::real(parse_real(format_real(number, 'f', digits)).value_or(number));
  }
  const double unit = std::pow(10.0, -static_cast<double>(digits));
  const double result = std::nearbyint(number / unit) * unit;
  return value.is_integral() ? Value::integer(truncate_real(result)) : Value::real(result);
}

constexpr Builtin kFilters[] = {
    {"length", unary<length>},
    {"count", unary<length>},
    {"tojson", to_json},
    {"trim", trim},
    {"string", unary<to_string>},
    {"default", or_default},
    {"d", or_default},
    {"replace", replace_filter},
    {"lower", lower},
    {"upper", upper},
    {"capitalize", capitalize},
    {"title", unary<title>},
    {"center", center},
    {"indent", indent},
    {"truncate", truncate},
    {"wordcount", unary<word_count>},
    {"format", format},
    {"safe", unary<safe>},
    {"escape", unary<to_escaped>},
    {"e", unary<to_escaped>},
    {"forceescape", unary<force_escape>},
    {"attr", attribute},
    {"int", to_integer},
    {"float", to_float},
    {"abs", unary<absolute>},
    {"round", rounded},
};

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  check_recursion();
  const Builtin* filter = find_filter(name);
  if (filter == nullptr) reject("the filter '{}' is not supported", printable(name));
  return filter->function(value, arguments);
}

}  // namespace plimsoll::jinja
