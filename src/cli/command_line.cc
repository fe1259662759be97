#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include "base/utf8.h"
#include "cli/console.h"
#include "hub/url_secrets.h"

namespace plimsoll {
namespace {

void describe_commands(const CLI::App& app, std::vector<std::string> path, std::vector<CommandHelp>& commands) {
  path.push_back(app.get_name());
  CommandHelp command{path, app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    if (!option->nonpositional()) {
      command.has_operands = true;
      continue;
    }
    FlagHelp& flag = command.flags.emplace_back();
    for (const std::string& name : option->get_snames()) flag.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) flag.names.push_back("--" + name);
    if (option->get_expected_min() > 0) flag.kind = option->get_type_name();
    flag.help = option->get_description();
    flag.repeats = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
  }
  commands.push_back(std::move(command));
  for (const CLI::App* child : app.get_subcommands({})) describe_commands(*child, path, commands);
}

}  // namespace

void require_utf8(std::string_view text, std::string_view name) {
  const size_t invalid = find_invalid_utf8(text);
  if (invalid == std::string_view::npos) return;
  constexpr size_t kShownBytes = 24;
  const std::string_view before = text.substr(0, invalid);
  size_t start = std::max(before.rfind('\n') + 1, invalid - std::min(invalid, kShownBytes));
  while (start < invalid && decode_utf8(text.substr(start)).status != Utf8Status::kValid) ++start;
  fail(ErrorKind::kUsage, "bad_text",
       "{} is not UTF-8 at line {} (\"{}\"), so it may be in Windows-1252 or another encoding; convert it to UTF-8",
       name, std::ranges::count(before, '\n') + 1, text.substr(start, invalid + 1 - start));
}

Command& Command::group(const char* heading) {
  group_ = heading;
  return *this;
}

Command& Command::positional(const char* name, std::string& target, const char* help, bool required) {
  app_->add_option(name, target, help)->required(required)->type_name("");
  return *this;
}

Command& Command::positionals(const char* name, std::vector<std::string>& target, const char* help) {
  const auto set = [&target](const CLI::results_t& values) {
    target = values;
    return true;
  };
  // It stays optional. With a least count of 0, CLI11 would not give it what follows `--`.
  app_->add_option(name, set, help)->expected(1, -1)->allow_extra_args()->type_name("");
  return *this;
}

Command& Command::flag(const char* names, bool& target, const char* help) {
  app_->add_flag(names, target, help)->group(group_);
  return *this;
}

Command& Command::option(const char* names, const char* kind, const char* help, const Setter& set, Repeats repeats) {
  const auto set_each = [=](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) {
        if (std::string_view(kind) == "TEXT") require_utf8(value, "the text");
        set(value);
      }
    } catch (const Error& error) {
      const std::string_view all = names;
      fail(ErrorKind::kUsage, error.code(), "{}: {}", all.substr(0, all.find(',')), error.what());
    }
    return true;
  };
  CLI::Option* added = app_->add_option(names, set_each, help)->type_name(kind)->group(group_);
  repeats == Repeats::kAllCount ? added->take_all() : added->take_last();
  return *this;
}

Command& Command::text(const char* names, const char* kind, std::optional<std::string>& target, const char* help) {
  return option(names, kind, help, [&target](const std::string& value) { target = value; });
}

Command& Command::choice(const char* names, const char* words, const char* help, const Setter& set) {
  return option(names, words, help, [words, set](const std::string& value) {
    const std::vector<std::string> allowed = CLI::detail::split(words, '|');
    const auto found = std::find(allowed.begin(), allowed.end(), CLI::detail::to_lower(value));
    if (found == allowed.end()) {
      fail(ErrorKind::kUsage, "bad_value", "\"{}\" is not available; give one of {}", printable(value),
           CLI::detail::join(allowed, ", "));
    }
    set(*found);
  });
}

CommandLine::CommandLine(const char* description, const char* examples)
    : app_(std::make_unique<CLI::App>(description, "plimsoll")) {
  app_->set_version_flag("--version", "plimsoll " PLIMSOLL_VERSION);
  app_->require_subcommand(0, 1);
  app_->footer(std::string("Examples:\n") + examples);
}

CommandLine::~CommandLine() = default;

Command CommandLine::add(const char* name, const char* description, const char* examples,
                         std::function<void()> on_chosen) {
  // "runs list" goes under "runs", which then does nothing by itself.
  const std::vector<std::string> words = CLI::detail::split(name, ' ');
  CLI::App* parent = words.size() == 1 ? app_.get() : app_->get_subcommand(words[0])->require_subcommand(1);
  CLI::App& command = *parent->add_subcommand(words.back(), description);
  command.footer(std::string("Examples:\n") + examples);
  command.callback(std::move(on_chosen));
  return Command(command);
}

std::vector<CommandHelp> CommandLine::describe() const {
  std::vector<CommandHelp> commands;
  describe_commands(*app_, {}, commands);
  return commands;
}

bool CommandLine::parse(int argc, const char* const* argv) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    print_result(std::string(version.what()) + "\n");
    return false;
  } catch (const CLI::Success&) {
    print_result(app_->help());
    return false;
  } catch (const CLI::ParseError& error) {
    std::string command;
    for (const CLI::App* app = app_.get(); !app->get_subcommands().empty();) {
      app = app->get_subcommands()[0];
      command += app->get_name() + " ";
    }
    std::vector<std::string> words = CLI::detail::split(error.what(), ' ');  // It may quote a URL.
    for (std::string& word : words) word = without_url_secrets(word);
    fail(ErrorKind::kUsage, "usage", "{}; see `plimsoll {}--help`", printable(CLI::detail::join(words, " "), 400),
         command);
  }
  if (!app_->get_subcommands().empty()) return true;
  if (argc == 1) print_note(app_->help());
  fail(ErrorKind::kUsage, "usage", "no command was given; try `plimsoll run MODEL`");
}

}  // namespace plimsoll
