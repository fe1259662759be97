#include "cli/draft_flags.h"

#include <fmt/format.h>

#include "api/saved_plan.h"
#include "base/ascii.h"
#include "hub/disk.h"

namespace plimsoll {
namespace {

std::string draft_source_named(const std::string& text) {
  if (text.empty()) fail(ErrorKind::kUsage, "bad_value", "it is empty; give lookup, embedded, off or a model");
  const std::string word = lower_ascii(text);
  return word == Drafting::kOff || word == Drafting::kLookup || word == Drafting::kEmbedded ? word : text;
}

Drafting saved_drafting(const Arguments& arguments, const SavedPlan& saved) {
  const Drafting& planned = saved.draft;
  if (arguments.draft.value_or(planned.source) != planned.source ||
      (arguments.draft_tokens && arguments.draft_tokens != planned.tokens)) {
    fail(ErrorKind::kUsage, "plan_conflict",
         "the draft flags conflict with {}, which has --draft {}{}; drop them, or plan again", saved.file,
         printable(planned.source, 400), planned.tokens ? fmt::format(" --draft-tokens {}", *planned.tokens) : "");
  }
  // A plan may come from someone else, so it downloads nothing by itself.
  if (planned.names_model() && !arguments.draft && !is_local_path(planned.source)) {
    fail(ErrorKind::kUsage, "usage", "{} drafts with a model that is not a file here; name it too, with --draft {}",
         saved.file, printable(planned.source, 400));
  }
  return planned;
}

}  // namespace

void add_draft_flags(Command& command, Arguments& to) {
  command.group("Speculation (the answer stays the same)")
      .option("--draft", "lookup|MODEL|embedded|off",
              "Check several guessed tokens in each pass. They come from the text so far, from a smaller model, or "
              "from the model's own draft layer (off)",
              [&to](const std::string& value) { to.draft = draft_source_named(value); })
      .count("--draft-tokens", to.draft_tokens, 1, Drafting::kMostTokens,
             "Always guess N tokens (default: as many as pay, down to none)");
}

Arguments with_drafting(Arguments arguments, std::string_view command) {
  if (command != "run" && command != "plan" && command != "profile") return arguments;
  Drafting& draft = arguments.request.draft;
  if (arguments.saved_plan && arguments.saved_plan->is_for_own_engine()) {
    draft = saved_drafting(arguments, *arguments.saved_plan);
    return arguments;
  }
  if (arguments.draft) draft.source = *arguments.draft;
  draft.tokens = arguments.draft_tokens;
  if (draft.tokens && !draft.is_on()) {
    fail(ErrorKind::kUsage, "usage", "--draft-tokens does nothing without drafts; add --draft lookup, or drop it");
  }
  if (draft.is_on() && chosen_engine(arguments.engine)) {
    fail(ErrorKind::kUsage, "usage", "--draft is only for Plimsoll's own engine; drop it, or the other engine's flags");
  }
  return arguments;
}

std::string draft_summary(const DraftCounts& counts, uint64_t decoded_tokens) {
  return fmt::format("drafts: {} of {} tokens accepted, so {} tokens took {} passes\n", counts.accepted, counts.drafted,
                     decoded_tokens, counts.passes);
}

}  // namespace plimsoll
