#include "wire/value_reader.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/utf8.h"

namespace plimsoll::wire {
namespace {

constexpr int kDeepestValue = 200;  // More than a grammar can write.
constexpr std::string_view kGemmaQuote = "<|\"|>";
constexpr std::string_view kNotInBareKeys = "\n\"{}(),<";

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

/// `\u` and four digits.
std::optional<char32_t> take_code_unit(Cursor& cursor) {
  if (!cursor.starts_with("\\u")) return std::nullopt;
  Cursor ahead = cursor;
  ahead.skip(2);
  const char* digits = ahead.rest().data();
  for (int i = 0; i < 4; ++i, ahead.skip(1)) {
    if (std::isxdigit(static_cast<unsigned char>(ahead.peek())) == 0) return std::nullopt;
  }
  uint32_t value = 0;
  std::from_chars(digits, digits + 4, value, 16);
  cursor = ahead;
  return value;
}

/// Whether a quote after this text looks like the start of the next value, which is so if the last one was left open.
bool ends_before_value(std::string_view text) {
  constexpr size_t kLongestKeyAndComma = 160;
  text = without_trailing_space(text.substr(text.size() - std::min(text.size(), kLongestKeyAndComma)));
  if (text.ends_with(':') || text.ends_with('=')) {
    text = without_trailing_space(text.substr(0, text.size() - 1));
    while (!text.empty() && text.back() != ',' && is_name_byte(text.back())) text.remove_suffix(1);
    text = without_trailing_space(text);
  }
  return text.ends_with(',');
}

}  // namespace

bool ValueReader::read_arguments(std::string& json) {
  const bool has_keywords = syntax_.arguments->open == "(";
  if (!cursor_.take(has_keywords ? "(" : "{")) return false;
  cursor_.emit(json, "{");
  return read_members(json, has_keywords ? Place::kKeyword : Place::kMember, 0);
}

std::optional<std::string> ValueReader::read_string() {
  std::string text;
  return read_text({text, false}, Place::kMember) ? std::optional(std::move(text)) : std::nullopt;
}

std::optional<std::string> ValueReader::read_key(std::string_view end) {
  cursor_.skip_space();
  std::string key;
  if (opening_quote().empty()) {
    key = without_trailing_space(cursor_.take_key(end, kNotInBareKeys).value_or(""));
    if (key.empty()) return std::nullopt;
  } else if (!read_text({key, false}, Place::kKey) || !cursor_.take(end)) {
    return std::nullopt;
  }
  return key;
}

std::string_view ValueReader::opening_quote() const {
  constexpr std::string_view kQuotes[] = {R"(""")", "'''", "\"", "'", kGemmaQuote};
  const std::span<const std::string_view> quotes = std::span(kQuotes).subspan(syntax_.arguments->open == "(" ? 0 : 2);
  const auto found = std::ranges::find_if(quotes, [&](std::string_view quote) { return cursor_.starts_with(quote); });
  return found != quotes.end() ? *found : std::string_view();
}

bool ValueReader::read_escape(std::string& character) {
  constexpr std::string_view kLetters = "\"'\\/bfnrt";
  constexpr std::string_view kMeanings = "\"'\\/\b\f\n\r\t";
  if (std::optional<char32_t> code = take_code_unit(cursor_)) {
    Cursor ahead = cursor_;
    const char32_t low = *code >> 10 == 0xd800 >> 10 ? take_code_unit(ahead).value_or(0) : 0;
    if (low >> 10 == 0xdc00 >> 10) {
      code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
      cursor_ = ahead;
    }
    append_utf8(character, *code >= 0xd800 && *code <= 0xdfff ? kReplacementCharacter : *code);
    return true;
  }
  Cursor ahead = cursor_;
  ahead.skip(1);
  const size_t index = kLetters.find(ahead.peek());
  if (index == std::string_view::npos) return false;
  character = kMeanings[index];
  cursor_.skip(2);
  return true;
}

/// LFM2's templates escape nothing, and small models forget to, so a quote ends a string only where a value could end.
bool ValueReader::ends_string(Cursor after, Place place, bool is_fenced) const {
  if (place == Place::kKey || after.at_end()) return true;
  if (place == Place::kItem) return after.sees(",") || after.sees("]");
  const bool has_comma = after.take(",");
  if (place == Place::kMember && after.sees("}")) return true;
  if (place == Place::kKeyword && after.take(")"))
    return after.at_end() || after.sees("]") || after.sees(",") || after.sees("<");
  if (!has_comma) return false;
  if (place == Place::kMember && (after.sees("\"") || after.sees("'") || after.sees(kGemmaQuote))) return true;
  after.skip_space();
  const std::optional<std::string_view> key = after.take_key(place == Place::kMember ? ":" : "=", kNotInBareKeys);
  return key && (is_fenced || std::ranges::all_of(without_trailing_space(*key), is_name_byte));
}

/// A string with a stray quote that also holds the syntax's markers may as well have run on into the next call.
bool ValueReader::holds_structure(std::string_view text) const {
  const auto holds = [&](std::string_view marker) {
    return is_markup(marker) && text.find(marker) != std::string_view::npos;
  };
  return holds(syntax_.opener) || std::ranges::any_of(closers_of(syntax_), holds);
}

bool ValueReader::read_text(Text text, Place place) {
  const auto emit = [&](std::string_view piece) {
    if (text.is_json) return cursor_.emit_escaped(text.out, piece);
    text.out += piece;
  };
  cursor_.skip_space();
  const std::string_view quote = opening_quote();
  if (quote.empty()) return false;
  const bool is_fenced = quote == kGemmaQuote;
  const char stops[] = {quote[0], is_fenced ? quote[0] : '\\', '\0'};
  cursor_.skip(quote.size());
  if (text.is_json) cursor_.emit(text.out, "\"");
  const size_t start = cursor_.position();
  for (bool has_stray_quote = false;;) {
    const std::string_view plain = cursor_.rest().substr(0, cursor_.rest().find_first_of(stops));
    emit(plain);
    cursor_.skip(plain.size());
    if (!cursor_.has_more()) return false;
    if (std::string character; cursor_.peek() == '\\' && read_escape(character)) {
      emit(character);
      continue;
    }
    if (cursor_.starts_with(quote)) {
      Cursor after = cursor_;
      after.skip(quote.size());
      if (ends_string(after, place, is_fenced)) {
        if (has_stray_quote && holds_structure(cursor_.since(start))) return false;
        cursor_ = after;
        if (text.is_json) cursor_.emit(text.out, "\"");
        return true;
      }
      const bool lacks_comma = !after.starts_with(quote) && after.sees(quote);
      if (lacks_comma || ends_before_value(cursor_.since(start))) return false;
      has_stray_quote = has_repaired_ = true;
    }
    emit(cursor_.rest().substr(0, 1));
    cursor_.skip(1);
  }
}

grammar::Types ValueReader::read_number(std::string& json) {
  const size_t start = cursor_.position();
  const auto take_one_of = [&](std::string_view bytes) {
    const bool found = bytes.find(cursor_.peek()) != std::string_view::npos;
    cursor_.skip(found ? 1 : 0);
    return found;
  };
  const auto take_digits = [&] {
    const size_t first = cursor_.position();
    while (is_digit(cursor_.peek())) cursor_.skip(1);
    return cursor_.since(first);
  };
  take_one_of("-");
  const std::string_view whole = take_digits();
  if (whole.empty() || (whole.size() > 1 && whole[0] == '0')) return 0;
  const size_t whole_end = cursor_.position();
  if (take_one_of(".") && take_digits().empty()) return 0;
  if (take_one_of("eE")) {
    take_one_of("+-");
    if (take_digits().empty()) return 0;
  }
  cursor_.emit(json, cursor_.since(start));
  return cursor_.position() == whole_end ? grammar::kIntegerType : grammar::kFractionType;
}

bool ValueReader::read_members(std::string& json, Place place, int depth) {
  const std::string_view close = place == Place::kItem ? "]" : place == Place::kMember ? "}" : ")";
  for (bool first = true; !cursor_.take(close); first = false) {
    if (!first && !cursor_.take(",")) return false;
    if (cursor_.take(close)) break;
    if (!first) cursor_.emit(json, ",");
    if (place != Place::kItem) {
      const std::optional<std::string> key = read_key(place == Place::kMember ? ":" : "=");
      if (!key) return false;
      cursor_.emit(json, grammar::json_string(*key) + ":");
    }
    if (read_value(json, place, depth + 1) == 0) return false;
  }
  return true;
}

grammar::Types ValueReader::read_value(std::string& json, Place place, int depth) {
  cursor_.skip_space();
  if (depth > kDeepestValue) return 0;
  const char first = cursor_.peek();
  if (first == '{' || first == '[') {
    const bool is_object = first == '{';
    cursor_.emit(json, is_object ? "{" : "[");
    cursor_.skip(1);
    if (!read_members(json, is_object ? Place::kMember : Place::kItem, depth)) return 0;
    cursor_.emit(json, is_object ? "}" : "]");
    return is_object ? grammar::kObjectType : grammar::kArrayType;
  }
  constexpr std::pair<std::string_view, std::string_view> kWords[] = {
      {"true", "True"}, {"false", "False"}, {"null", "None"}};
  for (const auto& [word, python] : kWords) {
    if (!cursor_.starts_with(word) && !cursor_.starts_with(python)) continue;
    cursor_.skip(word.size());
    cursor_.emit(json, word);
    return word == "null" ? grammar::kNullType : grammar::kBooleanType;
  }
  if (first == '-' || is_digit(first)) return read_number(json);
  return read_text({json, true}, place) ? grammar::kStringType : 0;
}

}  // namespace plimsoll::wire
