#include "library/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/json.h"

namespace plimsoll {
namespace {

struct OptionFlag {
  std::string spelling;
  std::string kind;
  bool repeats = false;
};

/// A flag's long names, or its letter if it has none.
std::map<std::string, OptionFlag> options_of(const CommandHelp& command) {
  std::map<std::string, OptionFlag> known;
  for (const FlagHelp& flag : command.flags) {
    for (const std::string& name : flag.names) {
      if (!name.starts_with("--") && flag.names.size() > 1) continue;
      std::string key = name.substr(name.find_first_not_of('-'));
      std::ranges::replace(key, '-', '_');
      known[key] = {name, flag.kind, flag.repeats};
    }
  }
  known.erase("help");
  known.erase("json");
  return known;
}

void add_option_words(std::vector<std::string>& words, const std::string& key, const OptionFlag& flag,
                      const Json& value) {
  if (flag.kind.empty()) {
    if (!value.is_boolean()) fail(ErrorKind::kUsage, "bad_value", "{} is a switch; give true or false", key);
    if (value.get<bool>()) words.push_back(flag.spelling);
    return;
  }
  words.push_back(flag.spelling);
  if (value.is_string()) {
    words.push_back(value.get<std::string>());
  } else if (value.is_number()) {
    words.push_back(value.is_number_float() ? fmt::format("{}", value.get<double>()) : dump_json(value));
  } else if (value.is_boolean() && flag.kind.ends_with("on|off")) {
    words.emplace_back(value.get<bool>() ? "on" : "off");
  } else {
    fail(ErrorKind::kUsage, "bad_value", "{} cannot be {}; give {}", key, printable(dump_json(value, -1)), flag.kind);
  }
}

}  // namespace

void parse_options(CommandLine& line, const Options& options, std::initializer_list<std::string_view> withheld,
                   const std::optional<std::string>& model) {
  if (!options.is_null() && !options.is_object()) {
    fail(ErrorKind::kUsage, "usage", "the options are {}; give an object of names and values",
         printable(dump_json(options, -1)));
  }
  const CommandHelp command = line.describe().back();
  std::map<std::string, OptionFlag> known = options_of(command);
  for (const std::string_view key : withheld) known.erase(std::string(key));

  std::vector<std::string> words = {"plimsoll", command.path.back()};
  for (auto option = options.begin(); option != options.end(); ++option) {
    const auto found = known.find(option.key());
    if (found == known.end()) {
      std::string keys;
      for (const auto& each : known) keys += (keys.empty() ? "" : ", ") + each.first;
      fail(ErrorKind::kUsage, "unknown_option", "\"{}\" is not an option of this call; it takes {}",
           printable(option.key()), keys);
    }
    if (option->is_array() && found->second.repeats) {
      for (const Json& value : *option) add_option_words(words, found->first, found->second, value);
    } else if (!option->is_null()) {
      add_option_words(words, found->first, found->second, *option);
    }
  }
  if (model) words.insert(words.end(), {"--", *model});

  std::vector<const char*> argv;
  argv.reserve(words.size());
  for (const std::string& word : words) {
    if (word.find('\0') != std::string::npos) {
      fail(ErrorKind::kUsage, "bad_value", "\"{}\" holds a NUL character; remove it", printable(word));
    }
    argv.push_back(word.c_str());
  }
  line.parse(static_cast<int>(argv.size()), argv.data());
}

}  // namespace plimsoll
