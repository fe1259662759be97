#pragma once

// Defines the values that a template computes with, which behave as Python's do.

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "base/prompt_text.h"
#include "jinja/budget.h"

namespace plimsoll::jinja {

class Value;
struct Arguments;
struct TracedText;
using Values = Vector<Value>;

/// The heap part of a Value, counted by reference.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  static void* operator new(size_t bytes) { return allocate(bytes); }
  static void operator delete(void* block, size_t bytes) { deallocate(block, bytes); }

  // The behaviour of a Kind::kObject.
  virtual std::string_view type_name() const { return "object"; }
  virtual std::optional<Value> attribute(std::string_view name);
  virtual bool callable() const { return false; }
  virtual Value call(const Arguments& arguments);
  virtual void append_repr(Text& out) const;

 private:
  friend class Value;
  void release() noexcept;

  union {
    size_t references_ = 0;
    Object* next_to_delete_;
  };
};

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kView,       ///< A dict's keys(), values() or items(): a List that cannot be indexed.
  kGenerator,  ///< What `map` and `select` give: a List that is always true, has no length and is read once.
  kRange,
  kDict,
  kObject,
};

/// A Python value. Strings and containers are immutable and shared.
class Value {
 public:
  Value() = default;
  Value(Kind kind, Object* object) : head_{.kind = kind, .boxed = true}, body_{.object = object} {
    ++object->references_;
  }
  Value(const Value& other) : head_(other.head_), body_(other.body_) {
    if (head_.boxed) ++body_.object->references_;
  }
  Value(Value&& other) noexcept : head_(std::exchange(other.head_, {})), body_(other.body_) {}
  Value& operator=(Value other) noexcept {
    std::swap(head_, other.head_);
    std::swap(body_, other.body_);
    return *this;
  }
  ~Value() {
    if (head_.boxed && body_.object != nullptr) body_.object->release();  // Never null, which GCC 12 cannot see.
  }

  static Value undefined(std::string_view name);
  static Value none() { return {Kind::kNone, Body{}}; }
  static Value boolean(bool value) { return {Kind::kBool, Body{.integer = value ? 1 : 0}}; }
  static Value integer(int64_t value) { return {Kind::kInt, Body{.integer = value}}; }
  static Value count(size_t value) { return integer(static_cast<int64_t>(value)); }
  static Value real(double value) { return {Kind::kFloat, Body{.real = value}}; }
  static Value string(std::string_view text);
  /// A string that the template, or the model's files, wrote.
  static Value trusted_string(std::string_view text);
  static Value adopt(Text text);
  static Value adopt(TracedText traced);
  /// A list, a tuple, a view or a generator.
  static Value list(Values items, Kind kind = Kind::kList);
  static Value pair(Value first, Value second);
  static Value dict();
  template <class T, class... Args>
  static Value make(Args&&... args) {
    return {Kind::kObject, new T(std::forward<Args>(args)...)};
  }

  Kind kind() const { return head_.kind; }
  bool is(Kind kind) const { return head_.kind == kind; }
  bool is_integral() const { return is(Kind::kInt) || is(Kind::kBool); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_list_or_tuple() const { return is(Kind::kList) || is(Kind::kTuple); }
  bool is_iterable() const { return !is(Kind::kNone) && !is_number() && !is(Kind::kObject); }
  /// Python's `is`.
  bool same_as(const Value& other) const;
  std::string_view type_name() const;

  /// A string that went through `safe` or `escape`. Adding a plain string to it escapes that one.
  bool is_markup() const { return head_.markup; }
  Value with_markup(bool markup) const;
  /// Whether all of a string is the template's own text; and if not, the parts of it that are.
  bool is_trusted() const { return head_.trusted; }
  std::span<const TextSpan> trusted_parts() const;

  // These reject a value of another type.
  int64_t to_int() const;
  double to_real() const;
  std::string_view text() const;  ///< Valid while this very Value stays where it is.
  size_t length() const;          ///< A string's is in code points.
  void require_defined() const;
  [[noreturn]] void reject_as(std::string_view wanted) const;

  bool truthy() const;

  /// The caller has checked the kind.
  template <class T>
  T& as() const {
    return static_cast<T&>(*body_.object);
  }
  const Values& items() const;

 private:
  struct Head {
    Kind kind = Kind::kUndefined;
    bool boxed = false;
    bool markup = false;
    bool trusted = false;
    uint8_t short_size = 0;
  };
  union Body {
    int64_t integer = 0;
    double real;
    Object* object;
    char short_text[8];  ///< Spares keys and single characters an allocation.
  };

  Value(Kind kind, Body body) : head_{.kind = kind}, body_(body) {}
  std::string_view stored_text() const;

  Head head_;
  Body body_;
};

struct List : Object {
  Values items;
  size_t consumed = 0;     ///< Of a generator.
  std::string_view label;  ///< A view's type name, or kGroupLabel.
};

/// Marks the tuples of `groupby`, whose two items have names.
constexpr std::string_view kGroupLabel = "group";

struct Range : Object {
  int64_t start = 0;
  int64_t stop = 0;
  int64_t step = 1;
  size_t size = 0;

  /// Throws beyond the 100,000 items that Jinja2's sandbox allows.
  static Value make(int64_t start, int64_t stop, int64_t step);
  int64_t at(size_t index) const { return start + static_cast<int64_t>(index) * step; }
};

using Entries = Vector<std::pair<Value, Value>>;

/// In order of insertion. A template's dicts are small, so a look-up is a scan, and is charged as one.
struct Dict : Object {
  Entries entries;

  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;
  void set(Value key, Value value);
  void set(std::string_view key, Value value) { set(Value::string(key), std::move(value)); }
};

/// Walks anything iterable, without copying it.
class ValueIterator {
 public:
  explicit ValueIterator(Value source);
  bool next(Value& item);

 private:
  Value source_;
  size_t position_ = 0;
};

Values to_values(const Value& iterable);

/// An object whose references change after it is made, which is the only way that a cycle can form.
class MutableObject : public Object {
 public:
  MutableObject();
  ~MutableObject() override { unlink(); }

 private:
  friend class CycleBreaker;
  virtual void drop_references() noexcept = 0;
  void unlink() noexcept;

  MutableObject* next_;
  MutableObject** link_to_this_;
};

/// At the end of its scope, frees the objects that only cycles keep alive.
class CycleBreaker {
 public:
  ~CycleBreaker();
};

}  // namespace plimsoll::jinja
