#include "grammar/regex.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "base/arithmetic.h"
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

class RegexParser {
 public:
  explicit RegexParser(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  Regex parse() {
    if (pattern_.size() > kLongestPattern) refuse("more than 1024 bytes");
    Regex regex = choice(0);
    if (!rest_.empty()) refuse("a stray )");
    return regex;
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    fail(ErrorKind::kUsage, "unsupported_schema",
         "the schema's `pattern` {} cannot be enforced, as it has {}; simplify it", printable(pattern_, 60), what);
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t next_character() {
    if (rest_.empty()) refuse("an unfinished class or escape");
    const Utf8Char character = decode_utf8(rest_);
    rest_.remove_prefix(character.length);
    return character.code_point;
  }

  Regex choice(int depth) {
    if (depth > kDeepestGroup) refuse("groups nested more than 32 deep");
    Regex regex{Regex::Kind::kChoice};
    do {
      regex.parts.push_back(sequence(depth));
    } while (take("|"));
    return regex;
  }

  Regex sequence(int depth) {
    const auto anything = [] { return repeated(one_of({{0, kLastCharacter}}), 0, kUnbounded); };
    Regex regex;
    if (depth == 0 && !take("^")) regex.parts.push_back(anything());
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
    if (rest_[0] == '^' || rest_[0] == '$') refuse("an anchor inside it");
    if (rest_[0] == '*' || rest_[0] == '+' || rest_[0] == '?') refuse("a repeat of nothing");
    return one_of(member());
  }

  Regex group(int depth) {
    if (rest_.starts_with("?=") || rest_.starts_with("?!") || rest_.starts_with("?<=") || rest_.starts_with("?<!")) {
      refuse("a look-around");
    }
    if (take("?<") || take("?P<")) {
      while (next_character() != '>') continue;
    } else if (!take("?:") && take("?")) {
      refuse("flags");
    }
    Regex inner = choice(depth + 1);
    if (!take(")")) refuse("an unclosed (");
    return inner;
  }

  std::optional<uint16_t> count() {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (end == rest_.data()) return std::nullopt;
    if (error != std::errc() || value >= kUnbounded) refuse("a count above 65534");
    rest_.remove_prefix(end - rest_.data());
    return static_cast<uint16_t>(value);
  }

  Regex quantified(Regex part) {
    uint16_t least = 0;
    uint16_t most = kUnbounded;
    if (take("+")) {
      least = 1;
    } else if (take("?")) {
      most = 1;
    } else if (take("{")) {
      const std::optional<uint16_t> first = count();
      least = first.value_or(0);
      most = take(",") ? count().value_or(kUnbounded) : least;
      if (!first || !take("}") || least > most) refuse("a bad count in braces");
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
      Characters found = member();
      if (is_single(found) && !rest_.starts_with("-]") && take("-")) {
        const Characters last = member();
        if (!is_single(last) || last[0].last < found[0].first) refuse("a bad range");
        found[0].last = last[0].last;
      }
      characters.insert(characters.end(), found.begin(), found.end());
    }
    return negated ? complement(std::move(characters)) : characters;
  }

  char32_t hexadecimal(size_t digits) {
    uint32_t value = 0;
    const char* end = rest_.data() + std::min(digits, rest_.size());
    if (rest_.size() < digits || std::from_chars(rest_.data(), end, value, 16).ptr != end) refuse("a bad escape");
    rest_.remove_prefix(digits);
    return value;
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
      case 'u': return only(hexadecimal(4));
      default: break;
    }
    if (letter != '_' &&
        std::ranges::any_of(word, [&](auto range) { return range.first <= letter && letter <= range.last; })) {
      refuse(fmt::format("\\{}", static_cast<char>(letter)));
    }
    return only(letter);
  }

  std::string_view pattern_;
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
  // Pydantic's Decimal, whose look-ahead only asks for a digit.
  if (pattern == R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)") pattern = R"(^[+-]?(\d+\.?\d*|\.\d+)$)";
  return RegexParser(pattern).parse();
}

bool limit_length(Regex& regex, uint16_t least, uint16_t most) {
  const Lengths wanted = {least, most == kUnbounded ? kEndless : most};
  return std::ranges::all_of(regex.parts, [&](Regex& sequence) { return limit_sequence(sequence, wanted); });
}

NodeId add_regex(Builder& builder, const Regex& regex, Escaping escaping, NodeId next) {
  switch (regex.kind) {
    case Regex::Kind::kCharacter: return add_character(builder, regex.characters, escaping, next);
    case Regex::Kind::kRepeat:
      return builder.repeat(add_regex(builder, regex.parts[0], escaping, kReturn), regex.least, regex.most, next);
    case Regex::Kind::kSequence:
      for (size_t i = regex.parts.size(); i-- > 0;) next = add_regex(builder, regex.parts[i], escaping, next);
      return next;
    case Regex::Kind::kChoice: break;
  }
  NodeId ways = kNever;
  for (const Regex& part : regex.parts) ways = builder.either(ways, add_regex(builder, part, escaping, next));
  return ways;
}

std::string_view format_pattern(std::string_view format) {
  static const std::string leap_year = R"((\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00))";
  static const std::string date =
      R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)"
      R"((0[13578]|1[02])-31)|)" +
      leap_year + "-02-29)";
  static const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  static const std::string host = R"(([a-z0-9]{1,20}(-[a-z0-9]{1,12}){0,2}\.){1,4}[a-z]{2,12})";
  static const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  static const std::pair<std::string_view, std::string> patterns[] = {
      {"date", "^" + date + "$"},
      {"time", "^" + time + "$"},
      {"date-time", "^" + date + "T" + time + "$"},
      {"duration",
       R"(^P(\d{1,4}W|\d{1,4}D|(\d{1,4}D)?T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S))$)"},
      {"email", R"(^[\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@)" + host + "$"},
      {"hostname", "^" + host + "$"},
      {"ipv4", "^(" + octet + R"(\.){3})" + octet + "$"},
      {"ipv6",
       "^([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}$|^([0-9a-f]{1,4}:){1,4}:([0-9a-f]{1,4}(:[0-9a-f]{1,4}){0,2})?$|^::1$"},
      {"uri", "^https?://" + host + R"((:[1-9]\d{1,3})?(/([\w.~/?=&+:@,-]|%[0-9A-F]{2}){0,500})?$)"},
      {"uuid", "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"},
      {"uuid4", "^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$"}};
  for (const auto& [name, pattern] : patterns) {
    if (name == format) return pattern;
  }
  return {};
}

}  // namespace plimsoll::grammar
