#include "jinja/builtins.h"

#include <cmath>

#include "jinja/operators.h"
#include "jinja/repr.h"
#include "jinja/text.h"

namespace plimsoll::jinja {
namespace {

struct JsonWriter {
  bool ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
  Text out;

  void write_string(std::string_view text) {
    static constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
    out += '"';
    for_each_character(text, [&](std::string_view character) {
      const char32_t code = code_point(character);
      if (const size_t index = code < 0x80 ? kEscaped.find(character[0]) : kNotFound; index != kNotFound) {
        out += {'\\', "\"\\bfnrt"[index]};
      } else if (code >= 0x20 && (code < 0x7f || !ascii)) {
        out += character;
      } else if (code <= 0xffff) {
        append_hex_escape(out, "\\u", code, 4);
      } else {
        append_hex_escape(out, "\\u", 0xd800 + ((code - 0x10000) >> 10), 4);
        append_hex_escape(out, "\\u", 0xdc00 + (code & 0x3ff), 4);
      }
    });
    out += '"';
  }

  void write_scalar(const Value& value) {
    if (value.is(Kind::kNone)) {
      out += "null";
    } else if (value.is(Kind::kBool)) {
      out += value.truthy() ? "true" : "false";
    } else if (!value.is_number()) {
      value.reject_as("something that JSON can hold");
    } else if (const double number = value.to_real(); !std::isfinite(number)) {
      out += std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
    } else {
      append_repr(out, value);
    }
  }

  void write_key(const Value& key) {
    if (key.is(Kind::kString)) {
      write_string(key.text());
    } else {
      out += '"';
      write_scalar(key);
      out += '"';
    }
    out += key_separator;
  }

  void new_line(int64_t level) {
    if (!indent) return;
    out += '\n';
    append_repeated(out, *indent, level);
  }

  template <class WriteItem>
  void write_container(std::string_view brackets, size_t size, int64_t level, WriteItem write_item) {
    out += brackets[0];
    for (size_t i = 0; i < size; ++i) {
      if (i > 0) out += item_separator;
      new_line(level + 1);
      write_item(i);
    }
    if (size > 0) new_line(level);
    out += brackets[1];
  }

  void write(const Value& value, int64_t level) {
    check_recursion();
    if (value.is(Kind::kString)) {
      write_string(value.text());
    } else if (value.is_list_or_tuple()) {
      write_container("[]", value.length(), level, [&](size_t i) { write(value.items()[i], level + 1); });
    } else if (value.is(Kind::kDict)) {
      const Vector<size_t> order = sort_keys ? sorted_order(to_values(value), false) : Vector<size_t>();
      write_container("{}", value.length(), level, [&](size_t i) {
        const auto& entry = value.as<Dict>().entries[sort_keys ? order[i] : i];
        write_key(entry.first);
        write(entry.second, level + 1);
      });
    } else {
      write_scalar(value);
    }
  }
};

}  // namespace

Value to_json(const Value& value, const Arguments& arguments) {
  const Parameters given(arguments, {"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonWriter writer{.ascii = given.flag(0), .sort_keys = given.flag(3)};
  if (given.has(1)) {
    const bool is_text = given[1].is(Kind::kString);
    append_repeated(writer.indent.emplace(), is_text ? given[1].text() : " ", is_text ? 1 : given[1].to_int());
    writer.item_separator = ",";
  }
  Values separators;
  if (given.has(2)) {
    separators = to_values(given[2]);
    if (separators.size() != 2) reject("tojson takes two separators");
    writer.item_separator = separators[0].text();
    writer.key_separator = separators[1].text();
  }
  writer.write(value, 0);
  return Value::adopt(std::move(writer.out));
}

}  // namespace plimsoll::jinja
