#pragma once

// A grammar over bytes: a network of nodes in which one kind calls a part of the network a counted number of times.

#include <bitset>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace plimsoll::grammar {

using NodeId = uint16_t;
using ByteSet = std::bitset<256>;

constexpr NodeId kNever = 0;   ///< Matches nothing.
constexpr NodeId kReturn = 1;  ///< Ends a called part, or the whole text.
constexpr uint16_t kUnbounded = UINT16_MAX;
constexpr size_t kMostNodes = UINT16_MAX;
constexpr size_t kMostByteSets = 1024;

struct Node {
  enum class Kind : uint8_t { kDead, kEnd, kByte, kFork, kRepeat };

  Kind kind = Kind::kDead;
  NodeId next = kNever;
  uint16_t operand = 0;  ///< The index of a byte set, the other way of a fork, or the part to repeat.
  uint16_t least = 0;
  uint16_t most = 0;
};

/// Every node that is not dead can reach the end, so a text that has matched so far can always be finished.
struct Grammar {
  std::vector<Node> nodes;
  std::vector<ByteSet> sets;
  NodeId start = kNever;

  static constexpr uint64_t kMostBytes = kMostNodes * sizeof(Node) + kMostByteSets * sizeof(ByteSet);
};

ByteSet byte_range(unsigned first, unsigned last);
ByteSet bytes_of(std::string_view members);

/// Builds from the end backwards: each method takes what follows, and returns where the new part starts.
/// Throws kUsage past the limits above.
class Builder {
 public:
  Builder();

  NodeId byte(const ByteSet& set, NodeId next);
  NodeId literal(std::string_view text, NodeId next);
  NodeId either(NodeId one, NodeId other);
  /// `part` ends in kReturn.
  NodeId repeat(NodeId part, uint16_t least, uint16_t most, NodeId next);
  NodeId call(NodeId part, NodeId next) { return repeat(part, 1, 1, next); }
  /// Any bytes. They go on to `after_marker` with the first `marker`, and may go on to `before_marker` until then.
  /// The marker's first byte must not recur in it.
  NodeId text_until(std::string_view marker, NodeId after_marker, NodeId before_marker);

  /// A node that can be used before it is defined, for loops and recursion.
  NodeId reserve() { return add({Node::Kind::kFork}); }
  void define(NodeId reserved, NodeId target) { grammar_.nodes[reserved].next = target; }

  /// For each node, whether any text leads from it to its end.
  std::vector<bool> live_nodes() const;
  Grammar finish(NodeId start) &&;

 private:
  NodeId add(const Node& node);

  Grammar grammar_;
  std::unordered_map<ByteSet, uint16_t> set_indexes_;
};

[[noreturn]] void fail_too_large();

}  // namespace plimsoll::grammar
