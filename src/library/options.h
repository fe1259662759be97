#pragma once

// Options go through the command line's own flags, so both have the same names, checks and defaults.

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "cli/command_line.h"
#include "plimsoll/model.h"

namespace plimsoll {

/// Parses `options` as the flags of the one command that `line` has. `withheld` are those that mean nothing to this
/// call. Throws kUsage.
void parse_options(CommandLine& line, const Options& options, std::initializer_list<std::string_view> withheld,
                   const std::optional<std::string>& model = {});

}  // namespace plimsoll
