#include "jinja/syntax.h"

#include <algorithm>
#include <set>

#include "jinja/expression_parser.h"

namespace plimsoll::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  StatementParser(std::string_view source, Syntax& syntax) : ExpressionParser(source, syntax) {}

  /// Stops at the name of a tag in `enders`, or at the end of the source if there are none.
  const Node* statements(std::initializer_list<std::string_view> enders) {
    check_recursion();
    Node* body = make(NodeKind::kBody);
    while (current_.kind != LexemeKind::kEnd) {
      const Lexeme opening = advance();
      if (opening.kind == LexemeKind::kText) {
        if (!opening.spelling.empty()) body->children.push_back(text(opening.spelling));
      } else if (opening.kind == LexemeKind::kOutputBegin) {
        body->children.push_back(make(NodeKind::kOutput, {expression_list()}));
        expect(LexemeKind::kOutputEnd, "'}}'");
      } else if (std::ranges::any_of(enders, [&](std::string_view ender) { return at(ender); })) {
        return body;
      } else {
        body->children.push_back(tag());
        expect(LexemeKind::kTagEnd, "'%}'");
      }
    }
    if (enders.size() > 0) reject_current(fmt::format("'{}'", *enders.begin()));
    return body;
  }

 private:
  const Node* text(std::string_view spelling) {
    Node* node = make(NodeKind::kText);
    node->value = Value::string(spelling);
    return node;
  }

  /// Finishes the current tag, and reads what it encloses.
  const Node* body(std::initializer_list<std::string_view> enders) {
    accept(":");
    expect(LexemeKind::kTagEnd, "'%}'");
    return statements(enders);
  }

  const Node* closed_body(std::string_view ender) {
    const Node* node = body({ender});
    advance();
    return node;
  }

  /// A body that Jinja2 makes a function of, which `break` cannot leave.
  const Node* function_body(std::string_view ender) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    const Node* node = closed_body(ender);
    in_loop_ = was_in_loop;
    return node;
  }

  const Node* tag() {
    if (accept("if")) return if_tag();
    if (accept("for")) return for_tag();
    if (accept("set")) return set_tag();
    if (accept("macro")) return macro_tag();
    if (accept("call")) return call_tag();
    if (accept("with")) return with_tag();
    if (accept("filter")) return make(NodeKind::kFilterBlock, {filters(), closed_body("endfilter")});
    if (accept("generation")) return make(NodeKind::kWith, {function_body("endgeneration")});
    if (accept("print")) return make(NodeKind::kOutput, {expression()});
    if (at("break") || at("continue")) {
      if (!in_loop_) reject("'{}' is outside a loop", current_.spelling);
      return make(advance().spelling == "break" ? NodeKind::kBreak : NodeKind::kContinue);
    }
    if (at("include") || at("import") || at("from") || at("extends")) {
      reject("'{}' is not allowed, because a chat template cannot read files", current_.spelling);
    }
    reject("the tag '{}' is misplaced or not supported", printable(current_.spelling, 40));
  }

  const Node* if_tag() {
    Node* node = make(NodeKind::kIf);
    do {
      node->children.push_back(expression_list(false));
      node->children.push_back(body({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (accept("else")) node->children.push_back(body({"endif"}));
    expect("endif");
    return node;
  }

  const Node* for_tag() {
    Node* node = make(NodeKind::kFor, {targets(false)});
    expect("in");
    node->children.push_back(expression_list(false));
    node->children.push_back(accept("if") ? expression() : nullptr);
    node->recursive = accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    node->children.push_back(body({"endfor", "else"}));
    in_loop_ = was_in_loop && !node->recursive;
    node->children.push_back(accept("else") ? body({"endfor"}) : nullptr);
    in_loop_ = was_in_loop;
    expect("endfor");
    return node;
  }

  const Node* set_tag() {
    const Node* assigned = targets(true);
    if (accept("=")) return make(NodeKind::kSet, {assigned, expression_list()});
    return make(NodeKind::kSetBlock, {assigned, accept("|") ? filters() : nullptr, closed_body("endset")});
  }

  const Node* with_tag() {
    Node* node = make(NodeKind::kWith);
    while (current_.kind != LexemeKind::kTagEnd) {
      if (!node->children.empty()) expect(",");
      node->children.push_back(targets(false));
      expect("=");
      node->children.push_back(expression());
    }
    node->children.push_back(closed_body("endwith"));
    return node;
  }

  const Node* macro_tag() {
    Node* macro = make_named(NodeKind::kMacro);
    parameters(*macro);
    macro_body(*macro, "endmacro");
    return macro;
  }

  const Node* call_tag() {
    Node* caller = make(NodeKind::kMacro);
    caller->value = Value::string("caller");
    if (at("(")) parameters(*caller);
    const Node* call = expression();
    if (call->kind != NodeKind::kCall) reject("'call' needs a call");
    macro_body(*caller, "endcall");
    return make(NodeKind::kCallBlock, {call, caller});
  }

  void parameters(Node& macro) {
    expect("(");
    while (!accept(")")) {
      if (!macro.children.empty()) expect(",");
      Node* parameter = make_named(NodeKind::kNamed);
      parameter->children.push_back(accept("=") ? expression() : nullptr);
      macro.children.push_back(parameter);
    }
  }

  void macro_body(Node& macro, std::string_view ender) {
    const SpecialArguments outer = std::exchange(special_arguments_, {});
    const Node* node = function_body(ender);
    macro.special_arguments = special_arguments_;
    for (const Node* parameter : macro.children) {
      if (parameter->name() == "varargs") macro.special_arguments.varargs = false;
      if (parameter->name() == "kwargs") macro.special_arguments.kwargs = false;
      if (parameter->name() == "caller") macro.special_arguments.caller = false;
    }
    macro.children.push_back(node);
    special_arguments_ = {outer.varargs || special_arguments_.varargs, outer.kwargs || special_arguments_.kwargs,
                          outer.caller || special_arguments_.caller};
  }

  const Node* filters() {
    const Node* chain = filter(nullptr);
    while (accept("|")) chain = filter(chain);
    return chain;
  }

  const Node* targets(bool with_attributes) {
    check_recursion();
    const Node* first = target(with_attributes);
    if (!at(",")) return first;
    Node* tuple = make(NodeKind::kTuple, {first});
    while (accept(",") && !at(")")) tuple->children.push_back(target(with_attributes));
    return tuple;
  }

  const Node* target(bool with_attributes) {
    if (accept("(")) {
      const Node* inner = targets(false);
      expect(")");
      return inner;
    }
    for (const std::string_view constant : {"true", "false", "none", "True", "False", "None"}) {
      if (at(constant)) reject_current("a name to assign to");
    }
    const Node* name = make_named(NodeKind::kName);
    return with_attributes && accept(".") ? make_named(NodeKind::kAttribute, {name}) : name;
  }

  bool in_loop_ = false;
};

/// Finds Syntax::shadowed by walking the top level in order, without entering the bodies that have their own scope.
class ShadowFinder {
 public:
  explicit ShadowFinder(Syntax& syntax) : shadowed_(syntax.shadowed) {}

  void visit(const Node* node, bool certain) {
    if (node == nullptr) return;
    check_recursion();
    switch (node->kind) {
      case NodeKind::kName: seen_.insert(node->name()); break;
      case NodeKind::kSet: visit(node->children[1], certain); [[fallthrough]];
      case NodeKind::kSetBlock: assign((*node)[0], certain); break;
      case NodeKind::kMacro: assign(*node, certain); break;
      case NodeKind::kFor: visit(node->children[1], certain); break;
      case NodeKind::kFilterBlock:
      case NodeKind::kCallBlock: visit(node->children[0], certain); break;
      case NodeKind::kWith:
        for (size_t i = 1; i < node->children.size(); i += 2) visit(node->children[i], certain);
        break;
      default:
        for (const Node* child : node->children) visit(child, certain && node->kind != NodeKind::kIf);
    }
  }

 private:
  void assign(const Node& target, bool certain) {
    check_recursion();
    if (target.kind == NodeKind::kTuple) {
      for (const Node* part : target.children) assign(*part, certain);
    } else if (target.kind == NodeKind::kAttribute) {
      visit(&target, certain);
    } else if (seen_.insert(target.name()).second && certain) {
      shadowed_.push_back(target.name());
    }
  }

  Vector<std::string_view>& shadowed_;
  std::set<std::string_view, std::less<>, BudgetAllocator<std::string_view>> seen_;
};

}  // namespace

void parse(std::string_view source, Syntax& syntax) {
  syntax.root = StatementParser(source, syntax).statements({});
  ShadowFinder(syntax).visit(syntax.root, true);
}

}  // namespace plimsoll::jinja
