#include "jinja/repr.h"

#include "base/strings.h"
#include "jinja/numbers.h"
#include "jinja/text.h"

namespace plimsoll::jinja {
namespace {

void append_quoted(Text& out, std::string_view text) {
  spend_on_text(text);
  const char quote = text.find('\'') != kNotFound && !contains(text, '"') ? '"' : '\'';
  out += quote;
  for_each_character(text, [&](std::string_view character) {
    const char32_t code = code_point(character);
    if (character[0] == quote || code == '\\') {
      out.append("\\").append(character);
    } else if (code == '\n' || code == '\r' || code == '\t') {
      out += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else if (is_printable(code)) {
      out += character;
    } else if (code <= 0xff) {
      append_hex_escape(out, "\\x", code, 2);
    } else if (code <= 0xffff) {
      append_hex_escape(out, "\\u", code, 4);
    } else {
      append_hex_escape(out, "\\U", code, 8);
    }
  });
  out += quote;
}

void append_items(Text& out, std::string_view open, const Values& items, std::string_view close) {
  out += open;
  for (const Value& item : items) {
    if (&item != items.data()) out += ", ";
    append_repr(out, item);
  }
  out += close;
}

void append_range(Text& out, const Range& range) {
  Values bounds = {Value::integer(range.start), Value::integer(range.stop)};
  if (range.step != 1) bounds.push_back(Value::integer(range.step));
  append_items(out, "range(", bounds, ")");
}

}  // namespace

void append_hex_escape(Text& out, std::string_view prefix, char32_t code, int digits) {
  out += prefix;
  for (int shift = 4 * (digits - 1); shift >= 0; shift -= 4) out += "0123456789abcdef"[code >> shift & 15];
}

void append_repr(Text& out, const Entries& entries) {
  out += '{';
  for (const auto& entry : entries) {
    if (&entry != entries.data()) out += ", ";
    append_repr(out, entry.first);
    out += ": ";
    append_repr(out, entry.second);
  }
  out += '}';
}

void append_repr(Text& out, const Value& value) {
  check_recursion();
  switch (value.kind()) {
    case Kind::kUndefined: out += "Undefined"; break;
    case Kind::kNone: out += "None"; break;
    case Kind::kBool: out += value.truthy() ? "True" : "False"; break;
    case Kind::kInt: out += std::string_view(std::to_string(value.to_int())); break;
    case Kind::kFloat: out += std::string_view(real_repr(value.to_real())); break;
    case Kind::kString:
      if (value.is_markup()) out += "Markup(";
      append_quoted(out, value.text());
      if (value.is_markup()) out += ')';
      break;
    case Kind::kList: append_items(out, "[", value.items(), "]"); break;
    case Kind::kTuple: append_items(out, "(", value.items(), value.length() == 1 ? ",)" : ")"); break;
    case Kind::kView: append_items(out.append(value.type_name()), "([", value.items(), "])"); break;
    case Kind::kGenerator: out += "<generator object>"; break;
    case Kind::kRange: append_range(out, value.as<Range>()); break;
    case Kind::kDict: append_repr(out, value.as<Dict>().entries); break;
    case Kind::kObject: value.as<Object>().append_repr(out); break;
  }
}

void append_str(TracedText& out, const Value& value) {
  if (value.is(Kind::kString)) {
    out.append(value);
  } else if (value.is(Kind::kInt)) {  // A template may number its markers.
    out.append_trusted(std::to_string(value.to_int()));
  } else if (!value.is(Kind::kUndefined)) {
    append_repr(out.text, value);
  }
}

Value to_string(const Value& value) {
  if (value.is(Kind::kString)) return value;
  TracedText text;
  append_str(text, value);
  return Value::adopt(std::move(text));
}

Value to_escaped(const Value& value) {
  static constexpr std::string_view kEscaped = "&<>\"'";
  static constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
  if (value.is_markup()) return value;
  const Value string = to_string(value);
  TracedText out;
  for (std::string_view rest = string.text(); !rest.empty();) {
    const std::string_view plain = rest.substr(0, rest.find_first_of(kEscaped));
    spend(2 + plain.size() / 2);
    out.append(string, plain);
    rest.remove_prefix(plain.size());
    if (const char byte = consume_one_of(rest, kEscaped)) out.text += kEntities[kEscaped.find(byte)];
  }
  return Value::adopt(std::move(out)).with_markup(true);
}

}  // namespace plimsoll::jinja
