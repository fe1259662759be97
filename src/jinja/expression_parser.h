#pragma once

#include <initializer_list>
#include <string_view>

#include "jinja/lexer.h"
#include "jinja/syntax.h"

namespace plimsoll::jinja {

/// Parses expressions from the stream of lexemes. The statement parser builds on it.
class ExpressionParser {
 protected:
  ExpressionParser(std::string_view source, Syntax& syntax);

  /// Whether the current lexeme is this word or symbol.
  bool at(std::string_view spelling) const;
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  Lexeme expect(LexemeKind kind, std::string_view description);
  Lexeme advance();
  [[noreturn]] void reject_current(std::string_view wanted) const;

  Node* make(NodeKind kind, std::initializer_list<const Node*> children = {});
  /// A node that takes its name from the current lexeme.
  Node* make_named(NodeKind kind, std::initializer_list<const Node*> children = {});

  const Node* expression();
  /// One expression, or several with commas as a tuple. A tag that has an `if` of its own leaves out conditionals.
  const Node* expression_list(bool with_conditionals = true);
  /// A filter's name and arguments, after the bar.
  const Node* filter(const Node* subject);

  Lexeme current_;
  SpecialArguments special_arguments_;

 private:
  const Node* disjunction();
  const Node* conjunction();
  const Node* negation();
  const Node* comparison();
  const Node* binary(int lowest_precedence);
  const Node* signed_operand();
  const Node* filtered(const Node* subject);
  const Node* test(const Node* subject);
  const Node* postfix(const Node* subject);
  const Node* subscript(const Node* subject);
  const Node* primary();
  const Node* name_or_constant();
  const Node* literal(Value value);
  const Node* collection(NodeKind kind, std::string_view closer);
  const Node* with_arguments(Node* call);
  bool next_is(std::string_view spelling) const;

  Lexer lexer_;
  Syntax& syntax_;
  uint32_t previous_line_ = 1;
};

}  // namespace plimsoll::jinja
