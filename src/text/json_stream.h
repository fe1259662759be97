#pragma once

// Reads a large JSON file, such as tokenizer.json, in bounded memory.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/byte_source.h"
#include "base/json.h"

namespace plimsoll {

/// The keys that lead to a value. An array's element has an empty key.
using JsonPath = std::span<const std::string>;

/// Receives the parts that it asks for of a document too large to hold as a tree.
class JsonVisitor {
 public:
  enum class Take { kNothing, kMembers, kWhole };

  virtual ~JsonVisitor() = default;

  /// An object or an array begins. It is skipped, visited member by member, or built and passed to `value`.
  virtual Take open(JsonPath path, bool is_array) = 0;
  /// The end of one that was visited member by member.
  virtual void close(JsonPath /*path*/) {}
  virtual void value(JsonPath path, const Json& value) = 0;
  /// A string. Overriding this saves making a Json of each.
  virtual void text(JsonPath path, std::string_view text);
};

/// Reads a document in one pass of small reads. Python's bare NaN and Infinity read as 0. Throws kBadModel for bad
/// syntax, nesting past 32 levels, and a string or a tree of more than about 1 MiB.
/// Returns a bound on the memory that it held, and on one tree more.
uint64_t stream_json(const ByteSource& source, JsonVisitor& visitor);

}  // namespace plimsoll
