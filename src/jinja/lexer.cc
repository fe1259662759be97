#include "jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/strings.h"
#include "base/utf8.h"
#include "jinja/numbers.h"
#include "jinja/text.h"

namespace plimsoll::jinja {
namespace {

char byte_at(std::string_view text, size_t index) { return index < text.size() ? text[index] : '\0'; }
bool is_marker(char byte) { return byte == '-' || byte == '+'; }

size_t skip_digits(std::string_view text, size_t at) {
  while (is_ascii_digit(byte_at(text, at)) || (byte_at(text, at) == '_' && is_ascii_digit(byte_at(text, at + 1)))) ++at;
  return at;
}

size_t word_size(std::string_view text) {
  size_t size = 0;
  while (true) {
    const std::string_view character = first_character(text.substr(size));
    if (character != "_" && !is_alphanumeric(code_point(character))) return size;
    size += character.size();
  }
}

size_t find_tag(std::string_view text) {
  for (size_t at = text.find('{'); at != kNotFound; at = text.find('{', at + 1)) {
    const char second = byte_at(text, at + 1);
    if (second == '{' || second == '%' || second == '#') return at;
  }
  return text.size();
}

/// The size of the tag that starts the text, if it holds `word` alone; else 0.
size_t bare_tag_size(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return 0;
  std::string_view rest = strip(text.substr(is_marker(byte_at(text, 2)) ? 3 : 2), Side::kLeft);
  if (!rest.starts_with(word)) return 0;
  rest = strip(rest.substr(word.size()), Side::kLeft);
  if (is_marker(byte_at(rest, 0))) rest.remove_prefix(1);
  return rest.starts_with("%}") ? text.size() - rest.size() + 2 : 0;
}

/// Decodes the escape that follows a backslash, and returns its size.
size_t append_escape(Text& out, std::string_view text) {
  static constexpr std::string_view kLetters = "\\'\"abfnrtv";
  const char letter = text[0];
  if (letter == '\n') return 1;
  if (const size_t index = kLetters.find(letter); index != kNotFound) {
    out += "\\'\"\a\b\f\n\r\t\v"[index];
    return 1;
  }
  if (letter == 'N') reject("named character escapes are not supported");
  const size_t hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (hex_digits == 0 && (letter < '0' || letter > '7')) {
    out += '\\';
    return 0;
  }
  const std::string_view digits = hex_digits > 0 ? text.substr(1, hex_digits) : text.substr(0, 3);
  uint32_t code = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, hex_digits > 0 ? 16 : 8).ptr;
  if (std::cmp_less(end - digits.data(), hex_digits) || code > 0x10ffff || is_surrogate(code))
    reject("a string has a bad escape");
  append_code_point(out, code);
  return end - text.data();
}

}  // namespace

Lexeme Lexer::next() {
  while (closer_.empty()) {
    set_line(line_);
    if (std::optional<Lexeme> lexeme = next_outside_tags()) return std::move(*lexeme);
  }
  return next_inside_tag();
}

std::optional<Lexeme> Lexer::next_outside_tags() {
  if (rest_.empty()) return take(LexemeKind::kEnd, 0);
  if (const size_t size = find_tag(rest_); size > 0) return text_before_tag(size);
  if (rest_[1] == '#') {
    skip_comment();
    return std::nullopt;
  }
  if (const size_t size = bare_tag_size(rest_, "raw")) {
    const bool strips = rest_[size - 3] == '-';
    skip(size);
    if (strips) skip_space();
    return raw_text();
  }
  const bool is_output = rest_[1] == '{';
  closer_ = is_output ? "}}" : "%}";
  return take(is_output ? LexemeKind::kOutputBegin : LexemeKind::kTagBegin, is_marker(byte_at(rest_, 2)) ? 3 : 2);
}

Lexeme Lexer::text_before_tag(size_t size) {
  const bool starts_line = rest_.data() == source_.data() || *(rest_.data() - 1) == '\n';
  Lexeme text = take(LexemeKind::kText, size);
  const char marker = byte_at(rest_, 2);
  if (marker == '-') {
    text.spelling = strip(text.spelling, Side::kRight);
  } else if (marker != '+' && !rest_.empty() && rest_[1] != '{') {
    const size_t line_start = text.spelling.rfind('\n') + 1;
    if ((line_start > 0 || starts_line) && strip(text.spelling.substr(line_start), Side::kLeft).empty()) {
      text.spelling = text.spelling.substr(0, line_start);
    }
  }
  return text;
}

Lexeme Lexer::raw_text() {
  for (size_t at = rest_.find("{%"); at != kNotFound; at = rest_.find("{%", at + 1)) {
    if (const size_t size = bare_tag_size(rest_.substr(at), "endraw")) {
      Lexeme text = text_before_tag(at);
      skip_tag_end(size);
      return text;
    }
  }
  reject("'raw' has no 'endraw'");
}

void Lexer::skip_comment() {
  skip(is_marker(byte_at(rest_, 2)) ? 3 : 2);
  const size_t end = rest_.find("#}");
  if (end == kNotFound) reject("a comment is not closed");
  skip_tag_end(end + 2);
}

/// Skips `size` bytes that finish a tag, and the white space which that ending removes.
void Lexer::skip_tag_end(size_t size) {
  const char marker = size > 2 ? rest_[size - 3] : '\0';
  const bool is_output = rest_[size - 2] == '}';
  skip(size);
  if (marker == '-') {
    skip_space();
  } else if (marker != '+' && !is_output && rest_.starts_with('\n')) {
    skip(1);
  }
}

Lexeme Lexer::next_inside_tag() {
  skip_space();
  set_line(line_);
  if (rest_.empty()) reject("a tag is not closed");
  const bool is_output = closer_ == "}}";
  const size_t marker = rest_[0] == '-' || (rest_[0] == '+' && !is_output) ? 1 : 0;
  if (open_brackets_ == 0 && rest_.substr(marker).starts_with(closer_)) {
    Lexeme end = take(is_output ? LexemeKind::kOutputEnd : LexemeKind::kTagEnd, 0);
    end.spelling = std::exchange(closer_, {});
    skip_tag_end(marker + 2);
    return end;
  }
  if (rest_[0] == '"' || rest_[0] == '\'') return string();
  if (is_ascii_digit(rest_[0])) return number();
  if (const size_t size = word_size(rest_)) return take(LexemeKind::kWord, size);
  return symbol();
}

Lexeme Lexer::string() {
  Text text;
  size_t at = 1;
  while (at < rest_.size() && rest_[at] != rest_[0]) {
    const char byte = rest_[at++];
    if (byte == '\\' && at < rest_.size()) {
      at += append_escape(text, rest_.substr(at));
    } else {
      text += byte;
    }
  }
  if (at == rest_.size()) reject("a string is not closed");
  Lexeme lexeme = take(LexemeKind::kString, at + 1);
  lexeme.value = Value::string(text);
  return lexeme;
}

Lexeme Lexer::number() {
  const bool has_base = rest_[0] == '0' && contains("bBoOxX", byte_at(rest_, 1));
  const size_t integer_size = has_base ? word_size(rest_) : skip_digits(rest_, 0);
  size_t size = integer_size;
  if (!has_base && *(rest_.data() - 1) != '.') {  // `a.0.1` is two look-ups.
    if (byte_at(rest_, size) == '.' && is_ascii_digit(byte_at(rest_, size + 1))) size = skip_digits(rest_, size + 1);
    const size_t exponent = size + (is_marker(byte_at(rest_, size + 1)) ? 2 : 1);
    if ((byte_at(rest_, size) | 0x20) == 'e' && is_ascii_digit(byte_at(rest_, exponent)))
      size = skip_digits(rest_, exponent);
  }
  Lexeme lexeme = take(LexemeKind::kNumber, size);
  if (size > integer_size) {
    if (const std::optional<double> real = parse_real(lexeme.spelling)) lexeme.value = Value::real(*real);
  } else if (const std::optional<int64_t> integer = parse_integer(lexeme.spelling, 0)) {
    lexeme.value = Value::integer(*integer);
  }
  if (lexeme.value.is(Kind::kUndefined)) reject("'{}' is not a number", printable(lexeme.spelling));
  return lexeme;
}

Lexeme Lexer::symbol() {
  for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
    if (rest_.starts_with(pair)) return take(LexemeKind::kSymbol, 2);
  }
  const char byte = rest_[0];
  if (byte == '(' || byte == '[' || byte == '{') ++open_brackets_;
  if ((byte == ')' || byte == ']' || byte == '}') && open_brackets_ > 0) --open_brackets_;
  return take(LexemeKind::kSymbol, first_character(rest_).size());
}

Lexeme Lexer::take(LexemeKind kind, size_t size) {
  Lexeme lexeme{kind, line_, rest_.substr(0, size)};
  skip(size);
  return lexeme;
}

void Lexer::skip(size_t size) {
  line_ += std::ranges::count(rest_.substr(0, size), '\n');
  rest_.remove_prefix(size);
}

void Lexer::skip_space() { skip(rest_.size() - strip(rest_, Side::kLeft).size()); }

}  // namespace plimsoll::jinja
