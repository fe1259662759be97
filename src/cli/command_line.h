#pragma once

// Declaring commands and their flags. Each value is taken as text and parsed by us, so that every error has the same
// form. CLI11 stays behind this header, since it takes longer to compile than any file of ours.

#include <charconv>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/units.h"

namespace CLI {
class App;
}

namespace plimsoll {

template <class Number>
Number parse_number(const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorKind::kUsage, "bad_value", "\"{}\" cannot be read; write a number such as {}", printable(text),
         std::is_integral_v<Number> ? "42" : "0.7");
  }
  return value;
}

inline int count_in_range(const std::string& text, int least, int most) {
  const uint64_t number = parse_count(text);
  if (std::cmp_less(number, least) || std::cmp_greater(number, most)) {
    fail(ErrorKind::kUsage, "bad_value", "{} is out of range; give {} to {}", number, least, most);
  }
  return static_cast<int>(number);
}

/// Throws kUsage, with the place of the first byte that is not UTF-8.
void require_utf8(std::string_view text, std::string_view name);

/// One command's flags. The strings and the targets must outlive the parsing.
class Command {
 public:
  using Setter = std::function<void(const std::string&)>;
  enum class Repeats { kLastCounts, kAllCount };

  explicit Command(CLI::App& app) : app_(&app) {}

  /// The heading under which --help lists the flags that follow.
  Command& group(const char* heading);
  Command& positional(const char* name, std::string& target, const char* help, bool required = true);
  /// Any number of them.
  Command& positionals(const char* name, std::vector<std::string>& target, const char* help);
  Command& flag(const char* names, bool& target, const char* help);
  /// An Error from `set` is reported as wrong usage of this flag. A value of the kind "TEXT" must be UTF-8.
  Command& option(const char* names, const char* kind, const char* help, const Setter& set,
                  Repeats repeats = Repeats::kLastCounts);
  Command& text(const char* names, const char* kind, std::optional<std::string>& target, const char* help);
  /// `words` are the values allowed, such as "on|off". `set` gets one of them, whatever its letter case was.
  Command& choice(const char* names, const char* words, const char* help, const Setter& set);

  template <class Target>
  Command& count(const char* names, Target& target, int least, int most, const char* help) {
    return option(names, "N", help,
                  [&target, least, most](const std::string& value) { target = count_in_range(value, least, most); });
  }

  template <class Number>
  Command& number(const char* names, std::optional<Number>& target, const char* help) {
    return option(names, std::is_integral_v<Number> ? "N" : "X", help,
                  [&target](const std::string& value) { target = parse_number<Number>(value); });
  }

 private:
  CLI::App* app_;
  const char* group_ = "Options";
};

struct FlagHelp {
  std::vector<std::string> names;  ///< "-c", "--ctx"
  std::string kind;                ///< "N", "FILE", "on|off"; empty for a switch.
  std::string help;
  bool repeats = false;
};

struct CommandHelp {
  std::vector<std::string> path;  ///< "plimsoll", "runs", "list"
  std::string description;
  std::vector<FlagHelp> flags;
  bool has_operands = false;
};

class CommandLine {
 public:
  CommandLine(const char* description, const char* examples);
  ~CommandLine();

  Command add(const char* name, const char* description, const char* examples, std::function<void()> on_chosen);
  /// The program and every command, each before its own subcommands.
  std::vector<CommandHelp> describe() const;
  /// False after printing help or the version. Throws kUsage.
  bool parse(int argc, const char* const* argv);

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace plimsoll
