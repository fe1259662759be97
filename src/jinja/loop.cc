#include "jinja/builtins.h"
#include "jinja/evaluator.h"

namespace plimsoll::jinja {
namespace {

enum ForPart : uint8_t { kTarget, kIterable, kCondition, kBody, kElse };

/// A running `for`, and its `loop` variable. It tests the condition only as far ahead as the template asks, because
/// the body may change what the condition sees.
class Loop : public MutableObject {
 public:
  Loop(const Node& statement, Scope& outer, const Value& iterable, size_t depth)
      : statement_(statement), outer_(outer.share()), iterator_(iterable), depth_(depth) {
    if (statement.children[kCondition] == nullptr && !iterable.is(Kind::kGenerator)) sized_ = iterable;
  }

  Flow run(TracedText& out) {
    bool finished_a_pass = false;
    while (advance()) {
      const Value scope = outer_.as<Scope>().make_child();
      scope.as<Scope>().set("loop", Value(Kind::kObject, this));
      assign(statement_[kTarget], current_, scope.as<Scope>());
      const Flow flow = execute(statement_[kBody], scope.as<Scope>(), out);
      if (flow == Flow::kBreak) break;
      finished_a_pass |= flow == Flow::kNormal;
    }
    // Jinja2 runs `else` unless some pass reached the end of the body.
    if (finished_a_pass || statement_.children[kElse] == nullptr) return Flow::kNormal;
    return execute(statement_[kElse], outer_.as<Scope>().make_child().as<Scope>(), out);
  }

  std::string_view type_name() const override { return "LoopContext"; }
  bool callable() const override { return true; }

  Value call(const Arguments& arguments) override {
    if (!statement_.recursive) reject("only a loop marked 'recursive' can be called");
    TracedText out;
    const Parameters given(arguments, {"iterable"});
    Value::make<Loop>(statement_, outer_.as<Scope>(), given[0], depth_ + 1).as<Loop>().run(out);
    return Value::adopt(std::move(out));
  }

  std::optional<Value> attribute(std::string_view name) override {
    if (name == "index0") return Value::count(taken_ - 1);
    if (name == "index") return Value::count(taken_);
    if (name == "first") return Value::boolean(taken_ == 1);
    if (name == "last") return Value::boolean(!has_next());
    if (name == "length") return Value::count(taken_ + remaining());
    if (name == "revindex0") return Value::count(remaining());
    if (name == "revindex") return Value::count(remaining() + 1);
    if (name == "previtem" && taken_ > 1) return previous_;
    if (name == "nextitem" && has_next()) return ahead_[next_ahead_];
    if (name == "depth0") return Value::count(depth_);
    if (name == "depth") return Value::count(depth_ + 1);
    if (name == "cycle") return bind(cycle, Value(Kind::kObject, this));
    if (name == "changed") return bind(changed, Value(Kind::kObject, this));
    return std::nullopt;
  }

 private:
  static Value cycle(const Value& self, const Arguments& arguments) {
    if (arguments.positional.empty()) reject("loop.cycle needs at least one item");
    return arguments.positional[(self.as<Loop>().taken_ - 1) % arguments.positional.size()];
  }

  static Value changed(const Value& self, const Arguments& arguments) {
    const Value watched = Value::list(arguments.positional);
    return Value::boolean(!equal(std::exchange(self.as<Loop>().watched_, watched), watched));
  }

  bool passes(const Value& item) {
    if (statement_.children[kCondition] == nullptr) return true;
    const Value scope = outer_.as<Scope>().make_child();
    assign(statement_[kTarget], item, scope.as<Scope>());
    return evaluate(statement_[kCondition], scope.as<Scope>()).truthy();
  }

  bool read_ahead() {
    for (Value item; iterator_.next(item);) {
      if (!passes(item)) continue;
      ahead_.push_back(item);
      return true;
    }
    return false;
  }

  bool has_next() { return next_ahead_ < ahead_.size() || read_ahead(); }

  size_t remaining() {
    if (!sized_.is(Kind::kUndefined)) return sized_.length() - taken_;
    while (read_ahead()) {
    }
    return ahead_.size() - next_ahead_;
  }

  bool advance() {
    if (!has_next()) return false;
    previous_ = std::exchange(current_, std::move(ahead_[next_ahead_++]));
    if (next_ahead_ == ahead_.size()) {
      ahead_.clear();
      next_ahead_ = 0;
    }
    ++taken_;
    return true;
  }

  /// The rest is older than the loop, so it can lead back here only through another MutableObject.
  void drop_references() noexcept override { watched_ = {}; }

  const Node& statement_;
  Value outer_;
  ValueIterator iterator_;
  size_t depth_;
  Value sized_;  ///< The iterable, if its length is the loop's.
  Values ahead_;
  size_t next_ahead_ = 0;
  size_t taken_ = 0;
  Value current_;
  Value previous_;
  Value watched_;
};

}  // namespace

Flow execute_for(const Node& statement, Scope& scope, TracedText& out) {
  return Value::make<Loop>(statement, scope, evaluate(statement[kIterable], scope), size_t{0}).as<Loop>().run(out);
}

}  // namespace plimsoll::jinja
