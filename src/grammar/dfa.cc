#include "grammar/dfa.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/fail.h"
#include "base/utf8.h"

namespace plimsoll::grammar {
namespace {

constexpr size_t kMostLanguageStates = 16384;
constexpr size_t kMostLanguageEdges = 65536;
constexpr size_t kMostRegexSteps = 8192;
constexpr size_t kMostSubsets = 2048;
constexpr size_t kMostSubsetMembers = 128 << 10;
constexpr uint64_t kMostSubsetWork = 4'000'000;
constexpr uint64_t kStepsForWork = 16;  // A unit of a schema's work is worth so many steps of an inner loop.
constexpr int kMostRefinements = 80;
constexpr size_t kMostCountedStates = 2048;

[[noreturn]] void fail_too_many_states() {
  fail(ErrorKind::kUsage, "schema_too_large", "it has too many states to follow; simplify it");
}

bool looks_ahead(const Regex& part) { return part.kind == Regex::Kind::kAhead || part.kind == Regex::Kind::kNotAhead; }

}  // namespace

/// Thompson's construction, and then the subset construction.
class Dfa::SubsetConstruction {
 public:
  explicit SubsetConstruction(uint64_t& work) : work_(work) {}

  /// Of the parts in sequence.
  Dfa run(std::span<const Regex> parts) {
    const uint16_t start = add_sequence(parts, kAccept);
    visited_.resize(2 * steps_.size());
    Dfa language{Empty()};
    number({start}, true);
    for (size_t done = 0; done < subsets_.size(); ++done) add_edges(language, *subsets_[done]);
    return language.trimmed(work_).minimized(work_);
  }

 private:
  using Subset = std::vector<uint16_t>;  ///< Steps that take a character, and kAccept.
  struct Step {
    const Regex* test = nullptr;  ///< A character or an anchor. Without one it is a fork.
    uint16_t next = 0;
    uint16_t other = 0;
  };
  static constexpr uint16_t kAccept = 0;

  void spend(uint64_t steps) {
    work_ += (spent_ + steps) / kStepsForWork - spent_ / kStepsForWork;
    if ((spent_ += steps) > kMostSubsetWork) fail_too_many_states();
  }

  uint16_t add(Step step) {
    if (steps_.size() == kMostRegexSteps) fail_too_many_states();
    steps_.push_back(step);
    return static_cast<uint16_t>(steps_.size() - 1);
  }

  uint16_t add_sequence(std::span<const Regex> parts, uint16_t next) {
    for (size_t i = parts.size(); i-- > 0;) next = add_part(parts[i], next);
    return next;
  }

  uint16_t add_part(const Regex& regex, uint16_t next) {
    spend(kStepsForWork);
    if (regex.kind == Regex::Kind::kSequence) return add_sequence(regex.parts, next);
    if (regex.kind == Regex::Kind::kChoice) {
      uint16_t ways = add_part(regex.parts[0], next);
      for (const Regex& part : std::span(regex.parts).subspan(1)) ways = add({nullptr, add_part(part, next), ways});
      return ways;
    }
    if (regex.kind != Regex::Kind::kRepeat) return add({&regex, next});
    uint16_t rest = next;
    if (regex.most == kUnbounded) {
      rest = add({nullptr, next});
      const uint16_t again = add_part(regex.parts[0], rest);
      steps_[rest].other = again;
    } else {
      for (int i = regex.least; i < regex.most; ++i) rest = add({nullptr, add_part(regex.parts[0], rest), next});
    }
    for (int i = 0; i < regex.least; ++i) rest = add_part(regex.parts[0], rest);
    return rest;
  }

  /// The state of all that these steps reach without a character.
  size_t number(const Subset& from, bool at_start) {
    Subset subset;
    std::vector<std::pair<uint16_t, bool>> pending;  // With whether a `$` has been passed.
    for (const uint16_t id : from) pending.emplace_back(id, false);
    for (++search_; !pending.empty(); spend(1)) {
      const auto [id, at_end] = pending.back();
      pending.pop_back();
      if (std::exchange(visited_[2 * id + (at_end ? 1 : 0)], search_) == search_) continue;
      const Step& step = steps_[id];
      if (id == kAccept) {
        subset.push_back(id);
      } else if (step.test == nullptr) {
        pending.insert(pending.end(), {{step.next, at_end}, {step.other, at_end}});
      } else if (step.test->kind == Regex::Kind::kCharacter) {
        if (!at_end) subset.push_back(id);
      } else if (step.test->kind == Regex::Kind::kEnd || at_start) {
        pending.emplace_back(step.next, at_end || step.test->kind == Regex::Kind::kEnd);
      }
    }
    if (subset.empty()) return kNowhere;
    std::sort(subset.begin(), subset.end());
    const auto [entry, is_new] = numbers_.try_emplace(subset, kFirst + subsets_.size());
    if (is_new) subsets_.push_back(&entry->first);
    members_ += is_new ? subset.size() : 0;
    if (subsets_.size() > kMostSubsets || members_ > kMostSubsetMembers) fail_too_many_states();
    return entry->second;
  }

  void add_edges(Dfa& language, const Subset& subset) {
    language.add_state(subset[0] == kAccept);
    const std::span<const uint16_t> tests(std::ranges::upper_bound(subset, kAccept), subset.end());
    Subset targets;
    for (char32_t first = 0; first <= kLastCharacter;) {
      char32_t last = kLastCharacter;  // Of those that every test treats as it does `first`.
      targets.clear();
      for (const uint16_t id : tests) {
        const Characters& characters = steps_[id].test->characters;
        spend(1 + characters.size() / 4);
        for (const CharacterRange& range : characters) {
          if (range.last >= first) last = std::min<char32_t>(last, range.first > first ? range.first - 1 : range.last);
        }
        if (has_character(characters, first)) targets.push_back(steps_[id].next);
      }
      language.add_edge(last, number(targets, false));
      first = last + 1;
    }
  }

  uint64_t& work_;
  uint64_t spent_ = 0;
  std::vector<Step> steps_{1};
  std::vector<uint32_t> visited_;
  uint32_t search_ = 0;
  std::map<Subset, size_t> numbers_;
  std::vector<const Subset*> subsets_;
  size_t members_ = 0;
};

Dfa::Dfa(Empty /*unused*/) {
  add_state(false);
  add_edge(kLastCharacter, kNowhere);
}

Dfa::Dfa() : Dfa(Empty()) {
  add_state(true);
  add_edge(kLastCharacter, kFirst);
}

void Dfa::add_state(bool accepting) {
  if (size() == kMostLanguageStates) fail_too_many_states();
  accepting_.push_back(accepting);
  first_edge_.push_back(first_edge_.back());
}

void Dfa::add_edge(char32_t last, size_t target) {
  if (!edges_of(size() - 1).empty() && edges_.back().target == target) {
    edges_.back().last = last;
    return;
  }
  if (edges_.size() == kMostLanguageEdges || target >= kMostLanguageStates) fail_too_many_states();
  edges_.push_back({last, static_cast<State>(target)});
  ++first_edge_.back();
}

Dfa Dfa::of_regex(const Regex& regex, uint64_t& work) {
  if (std::ranges::none_of(regex.parts, [](const Regex& way) { return std::ranges::any_of(way.parts, looks_ahead); })) {
    return SubsetConstruction(work).run({&regex, 1});
  }
  Dfa any{Empty()};
  for (const Regex& way : regex.parts) {
    const auto rest = std::ranges::find_if_not(way.parts, looks_ahead);
    Dfa all = SubsetConstruction(work).run({rest, way.parts.end()});
    for (auto test = way.parts.begin(); test != rest; ++test) {
      const Dfa ahead = SubsetConstruction(work).run(test->parts);
      all = all.intersected(test->kind == Regex::Kind::kAhead ? ahead : ahead.negated(work), work);
    }
    any = any.united(all, work);
  }
  return any;
}

Dfa Dfa::of_texts(std::vector<std::string_view> texts, uint64_t& work) {
  Dfa language{Empty()};
  if (texts.empty()) return language;
  std::sort(texts.begin(), texts.end());
  // Each state of the trie has a run of the texts, which lose their start as they go down it.
  std::vector<std::span<std::string_view>> runs = {texts};
  for (size_t done = 0; done < runs.size(); ++done) {
    const std::span<std::string_view> run = runs[done];
    work += run.size();
    language.add_state(run[0].empty());
    char32_t unlisted = 0;
    for (auto text = std::ranges::find_if_not(run, &std::string_view::empty); text != run.end();) {
      const Utf8Char character = decode_utf8(*text);
      const std::string_view bytes = text->substr(0, character.length);
      const auto first = text;
      for (; text != run.end() && text->starts_with(bytes); ++text) text->remove_prefix(bytes.size());
      if (character.code_point > unlisted) language.add_edge(character.code_point - 1, kNowhere);
      language.add_edge(character.code_point, kFirst + runs.size());
      runs.emplace_back(first, text);
      unlisted = character.code_point + 1;
    }
    if (unlisted <= kLastCharacter) language.add_edge(kLastCharacter, kNowhere);
  }
  return language;
}

Dfa Dfa::of_lengths(Counts lengths, uint64_t& work) {
  Dfa language{Empty()};
  const size_t last = lengths.most == kUnbounded ? lengths.least : lengths.most;
  for (size_t length = 0; length <= last; ++length, ++work) {
    language.add_state(length >= lengths.least);
    language.add_edge(kLastCharacter, length < last                ? kFirst + length + 1
                                      : lengths.most == kUnbounded ? kFirst + length
                                                                   : kNowhere);
  }
  return language.trimmed(work);
}

Dfa Dfa::negated(uint64_t& work) const {
  if (is_empty()) return {};
  Dfa language{Empty()};
  for (size_t state = kFirst; state < size(); ++state) {
    language.add_state(!accepting_[state]);
    for (const Edge& edge : edges_of(state))
      language.add_edge(edge.last, edge.target == kNowhere ? size() : edge.target);
  }
  language.add_state(true);
  language.add_edge(kLastCharacter, size());
  return language.trimmed(work);
}

Dfa Dfa::intersected(const Dfa& other, uint64_t& work) const {
  Dfa language{Empty()};
  if (is_empty() || other.is_empty()) return language;
  std::vector<std::pair<State, State>> pairs;
  std::unordered_map<uint32_t, size_t> numbers;
  const auto number = [&](State mine, State theirs) -> size_t {
    if (mine == kNowhere || theirs == kNowhere) return kNowhere;
    const auto [entry, is_new] = numbers.try_emplace(uint32_t{mine} << 16 | theirs, kFirst + pairs.size());
    if (is_new) pairs.emplace_back(mine, theirs);
    return entry->second;
  };
  number(kFirst, kFirst);
  for (size_t done = 0; done < pairs.size(); ++done) {
    const auto [mine, theirs] = pairs[done];
    language.add_state(accepting_[mine] && other.accepting_[theirs]);
    work += 1 + (edges_of(mine).size() + other.edges_of(theirs).size()) / 4;
    for (auto a = edges_of(mine).begin(), b = other.edges_of(theirs).begin();;) {
      const char32_t last = std::min(a->last, b->last);
      language.add_edge(last, number(a->target, b->target));
      if (last == kLastCharacter) break;
      a += a->last == last ? 1 : 0;
      b += b->last == last ? 1 : 0;
    }
  }
  return language.trimmed(work);
}

bool Dfa::has(std::string_view text) const {
  State state = is_empty() ? kNowhere : kFirst;
  while (!text.empty()) {
    const Utf8Char character = decode_utf8(text);
    text.remove_prefix(character.length);
    state = std::ranges::lower_bound(edges_of(state), character.code_point, {}, &Edge::last)->target;
  }
  return accepting_[state];
}

std::vector<Counts> Dfa::remaining_lengths() const {
  // Each state heads a list of the edges into it. Edge 0 leads nowhere, and so ends a list.
  std::vector<uint32_t> first_into(size());
  std::vector<std::pair<uint32_t, State>> later_and_source(edges_.size());
  std::vector<uint32_t> unsettled_edges(size());
  for (size_t state = kFirst; state < size(); ++state) {
    for (uint32_t edge = first_edge_[state]; edge < first_edge_[state + 1]; ++edge) {
      if (edges_[edge].target == kNowhere) continue;
      later_and_source[edge] = {std::exchange(first_into[edges_[edge].target], edge), state};
      ++unsettled_edges[state];
    }
  }
  std::vector<Counts> lengths(size(), {kUnbounded, kUnbounded});
  const auto search_back = [&](uint16_t Counts::*length, const auto& is_start, const auto& is_reached) {
    std::vector<State> queue;
    for (size_t state = kFirst; state < size(); ++state) {
      if (is_start(state)) queue.push_back(static_cast<State>(state));
    }
    for (const State state : queue) lengths[state].*length = 0;
    for (size_t done = 0; done < queue.size(); ++done) {
      for (uint32_t edge = first_into[queue[done]]; edge != 0; edge = later_and_source[edge].first) {
        const State source = later_and_source[edge].second;
        if (!is_reached(source)) continue;
        lengths[source].*length = lengths[queue[done]].*length + 1;
        queue.push_back(source);
      }
    }
  };
  search_back(
      &Counts::least, [&](size_t state) { return accepting_[state]; },
      [&](State state) { return lengths[state].least == kUnbounded; });
  // A state that leads into a loop is never settled.
  search_back(
      &Counts::most, [&](size_t state) { return unsettled_edges[state] == 0; },
      [&](State state) { return --unsettled_edges[state] == 0; });
  return lengths;
}

Dfa Dfa::renumbered(const std::vector<State>& numbers, uint64_t& work) const {
  work += size() + edges_.size() / 4;
  Dfa language{Empty()};
  for (size_t state = kFirst; state < size(); ++state) {
    if (numbers[state] != language.size()) continue;
    language.add_state(accepting_[state]);
    for (const Edge& edge : edges_of(state)) language.add_edge(edge.last, numbers[edge.target]);
  }
  return language;
}

Dfa Dfa::trimmed(uint64_t& work) const {
  const std::vector<Counts> lengths = remaining_lengths();
  if (is_empty() || lengths[kFirst].least == kUnbounded) return Dfa(Empty());
  std::vector<State> numbers(size());
  State count = kFirst;
  for (size_t state = kFirst; state < size(); ++state)
    numbers[state] = lengths[state].least != kUnbounded ? count++ : kNowhere;
  return renumbered(numbers, work);
}

/// Moore's algorithm. It gives up on long chains of states, which it would seldom shorten.
Dfa Dfa::minimized(uint64_t& work) const {
  std::vector<State> numbers(size(), kFirst);
  numbers[kNowhere] = kNowhere;
  size_t count = 0;
  for (int round = 0; round < kMostRefinements; ++round) {
    work += edges_.size() / kStepsForWork;
    std::unordered_map<std::u32string, State> classes;
    std::vector<State> refined(size());
    for (size_t state = kFirst; state < size(); ++state) {
      std::u32string behaviour = {accepting_[state] ? U'y' : U'n', kUnbounded};
      for (const Edge& edge : edges_of(state)) {
        if (behaviour.back() == numbers[edge.target]) behaviour.resize(behaviour.size() - 2);
        behaviour += {edge.last, numbers[edge.target]};
      }
      refined[state] = classes.try_emplace(std::move(behaviour), kFirst + classes.size()).first->second;
    }
    numbers = std::move(refined);
    if (std::exchange(count, classes.size()) == classes.size()) return renumbered(numbers, work);
  }
  return *this;
}

NodeId Dfa::add_to(Builder& builder, Counts lengths, Escaping escaping, Plain plain, uint64_t& work) const {
  if (is_empty()) return kNever;
  const std::vector<Counts> remaining = remaining_lengths();
  if (lengths.least > std::min(lengths.most, remaining[kFirst].most) || lengths.most < remaining[kFirst].least)
    return kNever;
  if (lengths.least <= remaining[kFirst].least) lengths.least = 0;
  if (lengths.most >= remaining[kFirst].most) lengths.most = kUnbounded;
  // A counter knows only the shortest and the longest way on. Between close bounds, it could lead into a gap.
  if (lengths.least > 0 && lengths.most < lengths.least + size() && lengths.most * size() <= kMostCountedStates) {
    return intersected(of_lengths(lengths, work), work).add_to(builder, {}, escaping, plain, work);
  }

  std::pair<Characters, NodeId> latest;  // Most states of a trie have the same characters to spell out.
  const auto add_step = [&](const Characters& characters, NodeId next) {
    const auto [bytes, others] = split_off_bytes(characters, escaping, plain);
    const NodeId simple = builder.byte(bytes, next);
    if (others.empty()) return simple;
    if (others != latest.first) {
      work += 8 * others.size();
      latest = {others, add_character(builder, others, escaping, kReturn)};
    }
    return builder.either(simple, builder.call(latest.second, next));
  };
  const auto add_count = [&](Counts rest, NodeId next) {
    if (lengths.is_open()) return next;
    if (rest.least >= lengths.most) return kNever;
    const bool has_most = lengths.most != kUnbounded;
    return builder.count({static_cast<uint16_t>(std::max(lengths.least - rest.most, 0)),
                          static_cast<uint16_t>(has_most ? lengths.most - rest.least : kUnbounded)},
                         has_most ? lengths.most : lengths.least, next);
  };

  // Backwards, so that only a state that an edge leads back to needs a reserved node.
  std::vector<NodeId> nodes(size(), kNever);
  for (size_t state = size(); state-- > kFirst;) {
    std::map<State, Characters> by_target;
    char32_t first = 0;
    for (const Edge& edge : edges_of(state)) {
      if (edge.target != kNowhere) by_target[edge.target].push_back({first, edge.last});
      first = edge.last + 1;
    }
    work += edges_of(state).size();
    NodeId ways = accepting_[state] ? builder.if_done(lengths.least, {}, kReturn) : kNever;
    for (const auto& [target, characters] : by_target) {
      if (target <= state && nodes[target] == kNever) nodes[target] = builder.reserve();
      ways = builder.either(ways, add_count(remaining[target], add_step(characters, nodes[target])));
    }
    if (nodes[state] != kNever) builder.define(nodes[state], ways);
    nodes[state] = ways;
  }
  return nodes[kFirst];
}

}  // namespace plimsoll::grammar
