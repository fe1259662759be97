#include "jinja/expression_parser.h"

#include <algorithm>

namespace plimsoll::jinja {
namespace {

struct OperatorSyntax {
  std::string_view spelling;
  Operator op;
  int precedence;
};

// All group to the left, ** included. As in Jinja2, ~ binds more tightly than +.
constexpr OperatorSyntax kArithmetic[] = {
    {"+", Operator::kAdd, 0},      {"-", Operator::kSubtract, 0}, {"~", Operator::kConcatenate, 1},
    {"*", Operator::kMultiply, 2}, {"/", Operator::kDivide, 2},   {"//", Operator::kFloorDivide, 2},
    {"%", Operator::kModulo, 2},   {"**", Operator::kPower, 3},
};

constexpr OperatorSyntax kComparisons[] = {
    {"==", Operator::kEqual},       {"!=", Operator::kNotEqual}, {"<", Operator::kLess},
    {"<=", Operator::kLessOrEqual}, {">", Operator::kGreater},   {">=", Operator::kGreaterOrEqual},
    {"in", Operator::kIn},          {"not", Operator::kNotIn},
};

}  // namespace

ExpressionParser::ExpressionParser(std::string_view source, Syntax& syntax) : lexer_(source), syntax_(syntax) {
  advance();
}

bool ExpressionParser::at(std::string_view spelling) const {
  return (current_.kind == LexemeKind::kWord || current_.kind == LexemeKind::kSymbol) && current_.spelling == spelling;
}

bool ExpressionParser::next_is(std::string_view spelling) const { return Lexer(lexer_).next().spelling == spelling; }

bool ExpressionParser::accept(std::string_view spelling) {
  if (!at(spelling)) return false;
  advance();
  return true;
}

void ExpressionParser::expect(std::string_view spelling) {
  if (!accept(spelling)) reject_current(fmt::format("'{}'", spelling));
}

Lexeme ExpressionParser::expect(LexemeKind kind, std::string_view description) {
  if (current_.kind != kind) reject_current(description);
  return advance();
}

Lexeme ExpressionParser::advance() {
  previous_line_ = current_.line;
  return std::exchange(current_, lexer_.next());
}

void ExpressionParser::reject_current(std::string_view wanted) const {
  set_line(current_.line);
  if (current_.kind == LexemeKind::kEnd) reject("expected {} before the end", wanted);
  reject("expected {}, not '{}'", wanted, printable(current_.spelling, 40));
}

Node* ExpressionParser::make(NodeKind kind, std::initializer_list<const Node*> children) {
  return &syntax_.nodes.emplace_back(Node{.kind = kind, .line = previous_line_, .children = children});
}

Node* ExpressionParser::make_named(NodeKind kind, std::initializer_list<const Node*> children) {
  const Lexeme name = expect(LexemeKind::kWord, "a name");
  Node* node = make(kind, children);
  node->value = Value::string(name.spelling);
  return node;
}

const Node* ExpressionParser::expression_list(bool with_conditionals) {
  const auto item = [&] { return with_conditionals ? expression() : disjunction(); };
  const Node* first = item();
  if (!at(",")) return first;
  Node* tuple = make(NodeKind::kTuple, {first});
  while (accept(",") && !at(")") && current_.kind != LexemeKind::kTagEnd && current_.kind != LexemeKind::kOutputEnd) {
    tuple->children.push_back(item());
  }
  return tuple;
}

const Node* ExpressionParser::expression() {
  check_recursion();
  const Node* node = disjunction();
  while (accept("if")) {
    const Node* condition = disjunction();
    node = make(NodeKind::kConditional, {condition, node, accept("else") ? expression() : nullptr});
  }
  return node;
}

const Node* ExpressionParser::disjunction() {
  const Node* node = conjunction();
  while (accept("or")) node = make(NodeKind::kOr, {node, conjunction()});
  return node;
}

const Node* ExpressionParser::conjunction() {
  const Node* node = negation();
  while (accept("and")) node = make(NodeKind::kAnd, {node, negation()});
  return node;
}

const Node* ExpressionParser::negation() {
  check_recursion();
  return accept("not") ? make(NodeKind::kNot, {negation()}) : comparison();
}

const Node* ExpressionParser::comparison() {
  const Node* first = binary(0);
  Node* chain = nullptr;
  while (true) {
    const auto* found = std::ranges::find_if(kComparisons, [&](const auto& entry) { return at(entry.spelling); });
    if (found == std::end(kComparisons)) return chain != nullptr ? chain : first;
    advance();
    if (found->op == Operator::kNotIn) expect("in");
    if (chain == nullptr) chain = make(NodeKind::kComparison, {first});
    Node* operand = make(NodeKind::kOperand, {binary(0)});
    operand->op = found->op;
    chain->children.push_back(operand);
  }
}

const Node* ExpressionParser::binary(int lowest_precedence) {
  const Node* left = filtered(signed_operand());
  while (true) {
    const auto* found = std::ranges::find_if(kArithmetic, [&](const auto& entry) { return at(entry.spelling); });
    if (found == std::end(kArithmetic) || found->precedence < lowest_precedence) return left;
    advance();
    Node* node = make(NodeKind::kBinary, {left, binary(found->precedence + 1)});
    node->op = found->op;
    left = node;
  }
}

const Node* ExpressionParser::signed_operand() {
  check_recursion();
  if (!at("-") && !at("+")) return postfix(primary());
  const Operator op = advance().spelling == "-" ? Operator::kSubtract : Operator::kAdd;
  Node* node = make(NodeKind::kSign, {signed_operand()});
  node->op = op;
  return node;
}

const Node* ExpressionParser::filtered(const Node* subject) {
  while (true) {
    if (accept("|")) {
      subject = filter(subject);
    } else if (accept("is")) {
      subject = accept("not") ? make(NodeKind::kNot, {test(subject)}) : test(subject);
    } else if (at("(")) {
      subject = with_arguments(make(NodeKind::kCall, {subject}));
    } else {
      return subject;
    }
  }
}

const Node* ExpressionParser::filter(const Node* subject) {
  Node* node = make_named(NodeKind::kFilter, {subject});
  return at("(") ? with_arguments(node) : node;
}

const Node* ExpressionParser::test(const Node* subject) {
  Node* node = make_named(NodeKind::kTest, {subject});
  if (at("(")) return with_arguments(node);
  // One argument needs no brackets: `is divisibleby 3`.
  const bool is_word = current_.kind == LexemeKind::kWord && !at("else") && !at("or") && !at("and");
  if (is_word || current_.kind == LexemeKind::kString || current_.kind == LexemeKind::kNumber || at("[") || at("{")) {
    node->children.push_back(postfix(primary()));
  }
  return node;
}

const Node* ExpressionParser::postfix(const Node* subject) {
  while (true) {
    if (accept(".")) {
      subject = current_.kind == LexemeKind::kNumber ? make(NodeKind::kItem, {subject, literal(advance().value)})
                                                     : make_named(NodeKind::kAttribute, {subject});
    } else if (accept("[")) {
      subject = subscript(subject);
      expect("]");
    } else if (at("(")) {
      subject = with_arguments(make(NodeKind::kCall, {subject}));
    } else {
      return subject;
    }
  }
}

const Node* ExpressionParser::subscript(const Node* subject) {
  const Node* start = at(":") ? nullptr : expression_list();
  if (!accept(":")) return make(NodeKind::kItem, {subject, start});
  const Node* stop = at(":") || at("]") ? nullptr : expression();
  const Node* step = accept(":") && !at("]") ? expression() : nullptr;
  return make(NodeKind::kSlice, {subject, start, stop, step});
}

const Node* ExpressionParser::primary() {
  if (current_.kind == LexemeKind::kWord) return name_or_constant();
  if (current_.kind == LexemeKind::kNumber) return literal(advance().value);
  if (current_.kind == LexemeKind::kString) {
    Text text;
    while (current_.kind == LexemeKind::kString) text += advance().value.text();
    return literal(Value::string(text));
  }
  if (accept("[")) return collection(NodeKind::kList, "]");
  if (accept("{")) return collection(NodeKind::kDict, "}");
  if (!accept("(")) reject_current("an expression");
  const Node* inner = at(")") ? make(NodeKind::kTuple) : expression_list();
  expect(")");
  return inner;
}

const Node* ExpressionParser::name_or_constant() {
  if (accept("true") || accept("True")) return literal(Value::boolean(true));
  if (accept("false") || accept("False")) return literal(Value::boolean(false));
  if (accept("none") || accept("None")) return literal(Value::none());
  if (at("varargs")) special_arguments_.varargs = true;
  if (at("kwargs")) special_arguments_.kwargs = true;
  if (at("caller")) special_arguments_.caller = true;
  return make_named(NodeKind::kName);
}

const Node* ExpressionParser::literal(Value value) {
  Node* node = make(NodeKind::kLiteral);
  node->value = std::move(value);
  return node;
}

const Node* ExpressionParser::collection(NodeKind kind, std::string_view closer) {
  Node* node = make(kind);
  while (!at(closer)) {
    node->children.push_back(expression());
    if (kind == NodeKind::kDict) {
      expect(":");
      node->children.push_back(expression());
    }
    if (!accept(",")) break;
  }
  expect(closer);
  return node;
}

const Node* ExpressionParser::with_arguments(Node* call) {
  expect("(");
  while (!at(")")) {
    if (at("*") || at("**")) {
      const NodeKind kind = advance().spelling == "*" ? NodeKind::kSpread : NodeKind::kSpreadNamed;
      call->children.push_back(make(kind, {expression()}));
    } else if (current_.kind == LexemeKind::kWord && next_is("=")) {
      Node* named = make_named(NodeKind::kNamed);
      advance();
      named->children.push_back(expression());
      call->children.push_back(named);
    } else {
      call->children.push_back(expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
  return call;
}

}  // namespace plimsoll::jinja
