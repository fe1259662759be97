#pragma once

// --draft, for the commands that generate and for `plan`.

#include <string>

#include "api/draft/draft_counts.h"
#include "cli/flags.h"

namespace plimsoll {

void add_draft_flags(Command& command, Arguments& to);

/// Sets `request.draft` from the flags, or else from the saved plan if `command` is one that takes those flags.
Arguments with_drafting(Arguments arguments, std::string_view command);

/// The line that ends a run.
std::string draft_summary(const DraftCounts& counts, uint64_t decoded_tokens);

}  // namespace plimsoll
