#pragma once

// A Dfa is a set of strings, as a deterministic automaton over characters. Unlike grammars, they can be
// intersected and negated.

#include <span>
#include <string_view>
#include <vector>

#include "grammar/regex.h"

namespace plimsoll::grammar {

/// Whatever makes one throws kUsage if it would be too large, and adds its time to `work`.
class Dfa {
 public:
  /// Every string.
  Dfa();
  static Dfa of_regex(const Regex& regex, uint64_t& work);
  static Dfa of_texts(std::vector<std::string_view> texts, uint64_t& work);
  static Dfa of_lengths(Counts lengths, uint64_t& work);

  Dfa negated(uint64_t& work) const;
  Dfa intersected(const Dfa& other, uint64_t& work) const;
  Dfa united(const Dfa& other, uint64_t& work) const {
    return negated(work).intersected(other.negated(work), work).negated(work);
  }

  bool is_empty() const { return size() == kFirst; }
  bool has(std::string_view text) const;
  size_t edge_count() const { return edges_.size(); }

  /// A part to call, for the strings of these lengths.
  NodeId add_to(Builder& builder, Counts lengths, Escaping escaping, Plain plain, uint64_t& work) const;

 private:
  using State = uint16_t;
  static constexpr State kNowhere = 0;  ///< The one state from which no string is accepted.
  static constexpr State kFirst = 1;
  struct Edge {
    char32_t last;  ///< Its characters start after those of the edge before.
    State target;
  };
  struct Empty {};
  class SubsetConstruction;

  explicit Dfa(Empty);
  size_t size() const { return accepting_.size(); }
  std::span<const Edge> edges_of(size_t state) const {
    return std::span(edges_).subspan(first_edge_[state], first_edge_[state + 1] - first_edge_[state]);
  }
  void add_state(bool accepting);
  /// To the latest state.
  void add_edge(char32_t last, size_t target);
  /// For each state, the lengths of the strings that it accepts. `least` is kUnbounded if there are none.
  std::vector<Counts> remaining_lengths() const;
  /// New numbers rise with their first use.
  Dfa renumbered(const std::vector<State>& numbers, uint64_t& work) const;
  Dfa trimmed(uint64_t& work) const;
  Dfa minimized(uint64_t& work) const;

  std::vector<bool> accepting_;
  std::vector<uint32_t> first_edge_ = {0};
  std::vector<Edge> edges_;
};

}  // namespace plimsoll::grammar
