#include "grammar/regex.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "base/arithmetic.h"
#include "base/strings.h"
#include "base/utf8.h"

namespace plimsoll::grammar {
namespace {

constexpr size_t kLongestPattern = 1024;
constexpr int kDeepestGroup = 32;
constexpr uint64_t kEndless = uint64_t{1} << 32;

Regex one_of(Characters characters) { return {Regex::Kind::kCharacter, std::move(characters)}; }

Regex repeated(Regex part, uint16_t least, uint16_t most) {
  Regex regex{Regex::Kind::kRepeat, {}, {}, least, most};
  regex.parts.push_back(std::move(part));
  return regex;
}

[[noreturn]] void refuse_regex(std::string_view what) {
  fail(ErrorKind::kUsage, "unsupported_schema", "it has {}; simplify it", what);
}

class RegexParser {
 public:
  explicit RegexParser(std::string_view pattern) : rest_(pattern) {}

  Regex parse() {
    Regex regex = choice(0);
    if (!rest_.empty()) refuse_regex("a stray )");
    return regex;
  }

 private:
  bool take(std::string_view text) { return consume_prefix(rest_, text); }

  char32_t next_character() {
    if (rest_.empty()) refuse_regex("an unfinished class or escape");
    const Utf8Char character = decode_utf8(rest_);
    rest_.remove_prefix(character.length);
    return character.code_point;
  }

  Regex choice(int depth) {
    if (depth > kDeepestGroup) refuse_regex("groups nested more than 32 deep");
    Regex regex{Regex::Kind::kChoice};
    do {
      regex.parts.push_back(sequence(depth));
    } while (take("|"));
    return regex;
  }

  Regex sequence(int depth) {
    const auto anything = [] { return repeated(one_of({{0, kLastCharacter}}), 0, kUnbounded); };
    Regex regex;
    const bool is_anchored = depth == 0 && take("^");
    if (depth == 0 && !is_anchored) regex.parts.push_back(anything());
    while (is_anchored && (rest_.starts_with("(?=") || rest_.starts_with("(?!"))) {
      Regex ahead{rest_[2] == '=' ? Regex::Kind::kAhead : Regex::Kind::kNotAhead};
      rest_.remove_prefix(3);
      ahead.parts.push_back(choice(1));
      ahead.parts.push_back(anything());
      if (!take(")")) refuse_regex("an unclosed (");
      regex.parts.push_back(std::move(ahead));
    }
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
      if (depth == 0 && (rest_ == "$" || rest_.starts_with("$|")) && take("$")) return regex;
      regex.parts.push_back(quantified(atom(depth)));
    }
    if (depth == 0) regex.parts.push_back(anything());
    return regex;
  }

  Regex atom(int depth) {
    if (take("(")) return group(depth);
    if (take("[")) return one_of(character_class());
    if (take(".")) return one_of(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (take("^") || take("\\A")) return {Regex::Kind::kStart};
    if (take("$") || take("\\z") || take("\\Z")) return {Regex::Kind::kEnd};
    if (rest_[0] == '*' || rest_[0] == '+' || rest_[0] == '?') refuse_regex("a repeat of nothing");
    return one_of(member());
  }

  Regex group(int depth) {
    if (rest_.starts_with("?=") || rest_.starts_with("?!") || rest_.starts_with("?<=") || rest_.starts_with("?<!")) {
      refuse_regex("a look-around that does not follow its first ^");
    }
    if (take("?<") || take("?P<")) {
      while (next_character() != '>') continue;
    } else if (!take("?:") && take("?")) {
      refuse_regex("flags");
    }
    Regex inner = choice(depth + 1);
    if (!take(")")) refuse_regex("an unclosed (");
    return inner;
  }

  std::optional<uint16_t> count() {
    const std::string_view digits = consume_digits(rest_);
    if (digits.empty()) return std::nullopt;
    const uint16_t value = parse_exact<uint16_t>(digits).value_or(kUnbounded);
    if (value == kUnbounded) refuse_regex("a count above 65534");
    return value;
  }

  Regex quantified(Regex part) {
    uint16_t least = 0;
    uint16_t most = kUnbounded;
    if (take("+")) {
      least = 1;
    } else if (take("?")) {
      most = 1;
    } else if (rest_.starts_with('{') && rest_.substr(1, 1).find_first_of("0123456789,") == 0) {
      take("{");
      const std::optional<uint16_t> first = count();
      least = first.value_or(0);
      most = take(",") ? count().value_or(kUnbounded) : least;
      if (!first || !take("}") || least > most) refuse_regex("a bad count in braces");
    } else if (!take("*")) {
      return part;
    }
    take("?");  // A lazy repeat matches the same strings.
    return repeated(std::move(part), least, most);
  }

  Characters character_class() {
    const bool negated = take("^");
    const auto is_single = [](const Characters& set) { return set.size() == 1 && set[0].first == set[0].last; };
    Characters characters;
    while (!take("]")) {
      if (rest_.starts_with("[:")) refuse_regex("a POSIX class");
      Characters found = member();
      if (is_single(found) && !rest_.starts_with("-]") && take("-")) {
        const Characters last = member();
        if (!is_single(last) || last[0].last < found[0].first) refuse_regex("a bad range");
        found[0].last = last[0].last;
      }
      characters.insert(characters.end(), found.begin(), found.end());
    }
    return negated ? complement(std::move(characters)) : characters;
  }

  char32_t hexadecimal(size_t digits) {
    uint32_t value = 0;
    const char* end = rest_.data() + std::min(digits, rest_.size());
    if (rest_.size() < digits || std::from_chars(rest_.data(), end, value, 16).ptr != end) refuse_regex("a bad escape");
    rest_.remove_prefix(digits);
    return value;
  }

  /// What follows "\u".
  char32_t code_point() {
    if (take("{")) {
      const char32_t code = hexadecimal(std::min<size_t>(rest_.find('}'), 6));
      if (!take("}") || code > kLastCharacter) refuse_regex("a bad escape");
      return code;
    }
    const char32_t unit = hexadecimal(4);
    if (!is_surrogate(unit)) return unit;
    const std::optional<char32_t> pair = join_surrogates(unit, unit < 0xdc00 && take("\\u") ? hexadecimal(4) : 0);
    if (!pair) refuse_regex("half of a surrogate pair");
    return *pair;
  }

  Characters member() {
    const auto only = [](char32_t character) { return Characters{{character, character}}; };
    if (!take("\\")) return only(next_character());
    const Characters digits = {{'0', '9'}};
    const Characters word = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    const Characters space = {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a},
                              {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}, {0xfeff, 0xfeff}};
    const char32_t letter = next_character();
    switch (letter) {
      case 'd': return Characters(digits);
      case 'w': return Characters(word);
      case 's': return Characters(space);
      case 'D': return complement(digits);
      case 'W': return complement(word);
      case 'S': return complement(space);
      case 'n': return only('\n');
      case 'r': return only('\r');
      case 't': return only('\t');
      case 'f': return only('\f');
      case 'v': return only('\v');
      case 'x': return only(hexadecimal(2));
      case 'u': return only(code_point());
      default: break;
    }
    if (letter != '_' && has_character(word, letter)) {
      refuse_regex(fmt::format("\\{}", static_cast<char>(letter)));
    }
    return only(letter);
  }

  std::string_view rest_;
};

struct Lengths {
  uint64_t least;
  uint64_t most;
};

Lengths lengths_of(const Regex& regex) {
  if (regex.kind == Regex::Kind::kCharacter) return {1, 1};
  const bool is_choice = regex.kind == Regex::Kind::kChoice;
  Lengths all = {is_choice ? kEndless : 0, 0};
  for (const Regex& part : regex.parts) {
    const Lengths one = lengths_of(part);
    all = is_choice ? Lengths{std::min(all.least, one.least), std::max(all.most, one.most)}
                    : Lengths{all.least + one.least, all.most + one.most};
  }
  if (regex.kind == Regex::Kind::kRepeat) {
    all = {all.least * regex.least, regex.most == kUnbounded ? kEndless : all.most * regex.most};
  }
  return {std::min(all.least, kEndless), std::min(all.most, kEndless)};
}

bool limit_sequence(Regex& sequence, Lengths wanted) {
  const Lengths whole = lengths_of(sequence);
  if (whole.least >= wanted.least && whole.most <= wanted.most) return true;
  Regex* variable = nullptr;
  uint64_t fixed = 0;
  for (Regex& part : sequence.parts) {
    const Lengths lengths = lengths_of(part);
    if (lengths.least == lengths.most) {
      fixed += lengths.least;
    } else if (std::exchange(variable, &part) != nullptr) {
      return false;
    }
  }
  if (variable == nullptr || variable->kind != Regex::Kind::kRepeat || fixed > wanted.most) return false;
  const Lengths each = lengths_of(variable->parts[0]);
  if (each.least != each.most || each.least == 0) return false;
  variable->least = std::max<uint64_t>(variable->least, ceil_div(excess_of(wanted.least, fixed), each.least));
  if (wanted.most != kEndless) variable->most = std::min<uint64_t>(variable->most, (wanted.most - fixed) / each.least);
  return true;
}

}  // namespace

Regex parse_regex(std::string_view pattern) {
  if (pattern.size() > kLongestPattern) refuse_regex("more than 1024 bytes");
  return parse_own_regex(pattern);
}

Regex parse_own_regex(std::string_view pattern) { return RegexParser(pattern).parse(); }

std::string loose_pattern(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (contains(R"(\^$.|?*+()[]{})", byte)) pattern += '\\';
    pattern += byte == ' ' || byte == '\n' ? R"([ \t\r\n]*)" : std::string(1, byte);
  }
  return pattern;
}

bool is_plain(const Regex& regex) {
  return regex.kind <= Regex::Kind::kRepeat && std::ranges::all_of(regex.parts, is_plain);
}

bool mentions(const Regex& regex, char32_t character) {
  return has_character(regex.characters, character) ||
         std::ranges::any_of(regex.parts, [&](const Regex& part) { return mentions(part, character); });
}

bool limit_length(Regex& regex, uint16_t least, uint16_t most) {
  const Lengths wanted = {least, most == kUnbounded ? kEndless : most};
  return std::ranges::all_of(regex.parts, [&](Regex& sequence) { return limit_sequence(sequence, wanted); });
}

NodeId add_regex(Builder& builder, const Regex& regex, Escaping escaping, NodeId next, Plain plain) {
  switch (regex.kind) {
    case Regex::Kind::kCharacter: {
      const auto [bytes, others] = split_off_bytes(regex.characters, escaping, plain);
      const NodeId part = add_character(builder, others, escaping, kReturn);
      return builder.either(builder.byte(bytes, next), next == kReturn ? part : builder.call(part, next));
    }
    case Regex::Kind::kRepeat:
      return builder.repeat(add_regex(builder, regex.parts[0], escaping, kReturn, plain), regex.least, regex.most,
                            next);
    case Regex::Kind::kSequence:
      for (size_t i = regex.parts.size(); i-- > 0;) next = add_regex(builder, regex.parts[i], escaping, next, plain);
      return next;
    default: break;
  }
  NodeId ways = kNever;
  for (const Regex& part : regex.parts) ways = builder.either(ways, add_regex(builder, part, escaping, next, plain));
  return ways;
}

}  // namespace plimsoll::grammar
