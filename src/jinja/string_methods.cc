// The methods of Python's str. Those that return text keep the receiver's markup flag.
#include <algorithm>

#include "base/strings.h"
#include "jinja/access.h"
#include "jinja/builtins.h"
#include "jinja/repr.h"
#include "jinja/text.h"

namespace plimsoll::jinja {
namespace {

Value substring_like(const Value& self, std::string_view text) {
  return substring(self, text).with_markup(self.is_markup());
}
Value string_like(const Value& self, TracedText text) {
  return Value::adopt(std::move(text)).with_markup(self.is_markup());
}

template <Case kCase>
Value with_case(const Value& self) {
  return derived_from(self, change_case(self.text(), kCase)).with_markup(self.is_markup());
}

template <bool (*kTest)(char32_t)>
bool consists_of(const Value& self) {
  bool all = !self.text().empty();
  for_each_character(self.text(), [&](std::string_view character) { all = all && kTest(code_point(character)); });
  return all;
}

bool is_ascii(const Value& self) {
  spend_on_text(self.text());
  return std::ranges::all_of(self.text(), [](char byte) { return (byte & 0x80) == 0; });
}

template <Side kSide>
Value stripped(const Value& self, const Arguments& arguments) {
  const Parameters given(arguments, {"chars"});
  const std::string_view text = given.has(0) ? strip(self.text(), kSide, given[0].text()) : strip(self.text(), kSide);
  return text.size() == self.text().size() ? self : substring_like(self, text);
}

/// The part of a string that the optional `start` and `end` arguments select; nothing if they cross.
std::optional<std::string_view> window(const Value& self, const Parameters& given) {
  if (!given.has(1) && !given.has(2)) return self.text();
  const auto size = static_cast<int64_t>(self.length());
  const auto bound = [&](int64_t index) { return index < 0 ? std::max<int64_t>(index + size, 0) : index; };
  const int64_t start = bound(given.integer(1, 0));
  const int64_t end = std::min(bound(given.integer(2, size)), size);
  if (start > end) return std::nullopt;
  return characters_between(self, start, end);
}

template <Side kSide>
bool is_affix(std::string_view text, std::string_view affix) {
  spend_on_block(affix.size());
  return kSide == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value has_affix(const Value& self, const Arguments& arguments) {
  const Parameters given(arguments, {"affix", "start", "end"});
  const std::optional<std::string_view> text = window(self, given);
  const auto matches = [&](const Value& affix) { return is_affix<kSide>(text.value_or(""), affix.text()) && text; };
  return Value::boolean(given[0].is(Kind::kTuple) ? std::ranges::any_of(given[0].items(), matches) : matches(given[0]));
}

template <Side kSide>
Value without_affix(const Value& self, const Arguments& arguments) {
  const std::string_view affix = Parameters(arguments, {"affix"})[0].text();
  if (!is_affix<kSide>(self.text(), affix)) return self;
  return substring_like(self,
                        self.text().substr(kSide == Side::kLeft ? affix.size() : 0, self.text().size() - affix.size()));
}

size_t find_from(Side side, std::string_view text, std::string_view needle) {
  return side == Side::kLeft ? find_first(text, needle) : find_last(text, needle);
}

template <Side kSide, bool kRequired>
Value position_of(const Value& self, const Arguments& arguments) {
  const Parameters given(arguments, {"sub", "start", "end"});
  if (const std::optional<std::string_view> text = window(self, given)) {
    if (const size_t at = find_from(kSide, *text, given[0].text()); at != kNotFound) {
      return Value::count(count_characters(self.text().substr(0, text->data() - self.text().data() + at)));
    }
  }
  if (kRequired) reject("index() did not find the text");
  return Value::integer(-1);
}

Value count(const Value& self, const Arguments& arguments) {
  const Parameters given(arguments, {"sub", "start", "end"});
  const std::string_view needle = given[0].text();
  const std::optional<std::string_view> selected = window(self, given);
  if (!selected) return Value::integer(0);
  std::string_view text = *selected;
  if (needle.empty()) return Value::count(count_characters(text) + 1);
  size_t found = 0;
  for (size_t at = 0; (at = find_first(text, needle)) != kNotFound; ++found) text.remove_prefix(at + needle.size());
  return Value::count(found);
}

/// Removes the word at one end of a text that has no white space there.
std::string_view take_word(std::string_view& text, Side side) {
  const std::string_view whole = text;
  while (!text.empty()) {
    const std::string_view character = side == Side::kLeft ? first_character(text) : last_character(text);
    if (is_space(code_point(character))) break;
    text = text.substr(side == Side::kLeft ? character.size() : 0, text.size() - character.size());
  }
  return side == Side::kLeft ? whole.substr(0, whole.size() - text.size()) : whole.substr(text.size());
}

std::string_view separator_of(const Parameters& given) {
  if (given[0].text().empty()) reject("a separator cannot be empty");
  return given[0].text();
}

template <Side kSide>
Value split(const Value& self, const Arguments& arguments) {
  const Parameters given(arguments, {"sep", "maxsplit"});
  const int64_t limit = given.integer(1, -1);
  std::string_view text = self.text();
  Values parts;
  if (given.has(0)) {
    const std::string_view separator = separator_of(given);
    for (size_t at = 0; std::ssize(parts) != limit && (at = find_from(kSide, text, separator)) != kNotFound;) {
      const std::string_view before = text.substr(0, at);
      const std::string_view after = text.substr(at + separator.size());
      parts.push_back(substring_like(self, kSide == Side::kLeft ? before : after));
      text = kSide == Side::kLeft ? after : before;
    }
  } else {
    for (text = strip(text, kSide); !text.empty() && std::ssize(parts) != limit; text = strip(text, kSide)) {
      parts.push_back(substring_like(self, take_word(text, kSide)));
    }
  }
  if (given.has(0) || !text.empty()) parts.push_back(substring_like(self, text));
  if (kSide == Side::kRight) std::reverse(parts.begin(), parts.end());
  return Value::list(std::move(parts));
}

Value split_lines(const Value& self, const Arguments& arguments) {
  Values lines;
  for_each_line(self.text(), Parameters(arguments, {"keepends"}).flag(0),
                [&](std::string_view line) { lines.push_back(substring_like(self, line)); });
  return Value::list(std::move(lines));
}

template <Side kSide>
Value partition(const Value& self, const Arguments& arguments) {
  const std::string_view separator = separator_of(Parameters(arguments, {"sep"}));
  const std::string_view text = self.text();
  size_t at = find_from(kSide, text, separator);
  const size_t size = at == kNotFound ? 0 : separator.size();
  if (at == kNotFound) at = kSide == Side::kLeft ? text.size() : 0;
  return Value::list({substring_like(self, text.substr(0, at)), substring_like(self, text.substr(at, size)),
                      substring_like(self, text.substr(at + size))},
                     Kind::kTuple);
}

Value replaced(const Value& self, const Arguments& arguments) {
  const Parameters given(arguments, {"old", "new", "count"});
  const Value to = self.is_markup() ? to_escaped(given[1]) : given[1];
  const std::string_view from = given[0].text();
  const int64_t limit = given.integer(2, -1);
  std::string_view text = self.text();
  TracedText out;
  for (int64_t done = 0; done != limit && (!text.empty() || done == 0); ++done) {
    // An empty `from` matches before each character and at the end.
    const size_t at = from.empty() && done > 0 ? first_character(text).size() : find_first(text, from);
    if (at == kNotFound) break;
    out.append(self, text.substr(0, at));
    // The message chose this place, so a replacement within one is part of it.
    if (substring(self, text.substr(at, from.size())).is_trusted()) {
      out.append(to);
    } else {
      out.text += to.text();
    }
    text.remove_prefix(at + from.size());
  }
  out.append(self, text);
  return string_like(self, std::move(out));
}

Value join(const Value& self, const Arguments& arguments) {
  ValueIterator iterator(Parameters(arguments, {"iterable"})[0]);
  TracedText out;
  std::string_view separator;
  for (Value item; iterator.next(item); separator = self.text()) {
    out.append(self, separator);
    out.append(self.is_markup() ? to_escaped(item) : item);
  }
  return string_like(self, std::move(out));
}

int64_t gap_to(const Value& self, int64_t width) {
  const auto size = static_cast<int64_t>(self.length());
  return std::max(width, size) - size;
}

template <Side kSide>
Value justify(const Value& self, const Arguments& arguments) {
  const Parameters given(arguments, {"width", "fillchar"});
  const std::string_view fill = given.text(1, " ");
  if (count_characters(fill) != 1) reject("the fill must be one character");
  const int64_t width = given[0].to_int();
  const int64_t gap = gap_to(self, width);
  // When centring, Python puts an odd space on the left only if the width is odd.
  const int64_t before = kSide == Side::kLeft ? 0 : kSide == Side::kRight ? gap : gap / 2 + (gap & width & 1);
  TracedText out;
  append_repeated(out.text, fill, before);
  out.append(self);
  append_repeated(out.text, fill, gap - before);
  return string_like(self, std::move(out));
}

Value zero_fill(const Value& self, const Arguments& arguments) {
  const std::string_view text = self.text();
  const size_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  Text out(text.substr(0, sign));
  append_repeated(out, "0", gap_to(self, Parameters(arguments, {"width"})[0].to_int()));
  out += text.substr(sign);
  return derived_from(self, std::move(out)).with_markup(self.is_markup());
}

constexpr Builtin kMethods[] = {
    {"split", split<Side::kLeft>},
    {"rsplit", split<Side::kRight>},
    {"startswith", has_affix<Side::kLeft>},
    {"endswith", has_affix<Side::kRight>},
    {"strip", stripped<Side::kBoth>},
    {"lstrip", stripped<Side::kLeft>},
    {"rstrip", stripped<Side::kRight>},
    {"replace", replaced},
    {"format", format_braces},
    {"join", join},
    {"count", count},
    {"splitlines", split_lines},
    {"partition", partition<Side::kLeft>},
    {"rpartition", partition<Side::kRight>},
    {"removeprefix", without_affix<Side::kLeft>},
    {"removesuffix", without_affix<Side::kRight>},
    {"find", position_of<Side::kLeft, false>},
    {"rfind", position_of<Side::kRight, false>},
    {"index", position_of<Side::kLeft, true>},
    {"rindex", position_of<Side::kRight, true>},
    {"lower", unary<with_case<Case::kLower>>},
    {"upper", unary<with_case<Case::kUpper>>},
    {"capitalize", unary<with_case<Case::kCapitalized>>},
    {"title", unary<with_case<Case::kTitle>>},
    {"swapcase", unary<with_case<Case::kSwapped>>},
    {"islower", unary<is_in_case<Case::kLower>>},
    {"isupper", unary<is_in_case<Case::kUpper>>},
    {"isalpha", unary<consists_of<is_letter>>},
    {"isalnum", unary<consists_of<is_alphanumeric>>},
    {"isdigit", unary<consists_of<is_decimal>>},
    {"isdecimal", unary<consists_of<is_decimal>>},
    {"isnumeric", unary<consists_of<is_decimal>>},
    {"isspace", unary<consists_of<is_space>>},
    {"isascii", unary<is_ascii>},
    {"ljust", justify<Side::kLeft>},
    {"rjust", justify<Side::kRight>},
    {"center", justify<Side::kBoth>},
    {"zfill", zero_fill},
};

}  // namespace

const Builtin* find_string_method(std::string_view name) { return find_builtin(kMethods, name); }

}  // namespace plimsoll::jinja
