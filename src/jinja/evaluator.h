#pragma once

// Runs a template's syntax tree.

#include "jinja/arguments.h"
#include "jinja/scope.h"
#include "jinja/syntax.h"
#include "jinja/traced_text.h"

namespace plimsoll::jinja {

/// How a statement ended.
enum class Flow : uint8_t { kNormal, kBreak, kContinue };

void run(const Syntax& syntax, const Dict& variables, TracedText& out);

// statements.cc
Flow execute(const Node& statement, Scope& scope, TracedText& out);
void assign(const Node& target, const Value& value, Scope& scope);

// expressions.cc
Value evaluate(const Node& expression, Scope& scope);
/// `caller`, if not null, is passed under that name.
Value evaluate_call(const Node& call, Scope& scope, const Value* caller);
/// Runs a block's text through a chain of filters.
Value filter_block(const Node* filters, const Value& text, Scope& scope);

// loop.cc
Flow execute_for(const Node& statement, Scope& scope, TracedText& out);

// macro.cc
Value make_macro(const Node& definition, Scope& scope);

}  // namespace plimsoll::jinja
