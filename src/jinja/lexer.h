#pragma once

// Splits a template's source into lexemes.

#include <cstdint>
#include <optional>
#include <string_view>

#include "jinja/value.h"

namespace plimsoll::jinja {

enum class LexemeKind : uint8_t {
  kText,
  kOutputBegin,
  kOutputEnd,
  kTagBegin,
  kTagEnd,
  kWord,
  kSymbol,
  kString,
  kNumber,
  kEnd,
};

struct Lexeme {
  LexemeKind kind = LexemeKind::kEnd;
  uint32_t line = 1;
  std::string_view spelling;
  Value value;  ///< Of a string or a number.
};

/// Splits a source whose lines end in line feeds. It drops comments and applies the white-space rules: `-`, `+`,
/// trim_blocks and lstrip_blocks.
class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  Lexeme next();

 private:
  std::optional<Lexeme> next_outside_tags();
  Lexeme next_inside_tag();
  Lexeme raw_text();
  Lexeme text_before_tag(size_t size);
  void skip_comment();
  void skip_tag_end(size_t size);
  Lexeme string();
  Lexeme number();
  Lexeme symbol();
  Lexeme take(LexemeKind kind, size_t size);
  void skip(size_t size);
  void skip_space();

  std::string_view source_;
  std::string_view rest_;
  uint32_t line_ = 1;
  std::string_view closer_;  ///< "}}" or "%}" inside a tag, and else empty.
  size_t open_brackets_ = 0;
};

}  // namespace plimsoll::jinja
