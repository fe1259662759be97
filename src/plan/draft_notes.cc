#include "plan/draft_notes.h"

#include <fmt/format.h>

#include "base/units.h"

namespace plimsoll {

void explain_drafting(Plan& plan) {
  if (!plan.own->draft.is_on()) return;
  const Program& program = plan.program();
  const MemoryLayout& layout = program.host_layout();
  const uint64_t mark_bytes = layout.snapshots.bytes - layout.slot_bytes * program.config.snapshots;
  const std::string bytes = format_bytes(program.logits.stride * program.config.draft_tokens + mark_bytes +
                                         (program.drafter ? program.drafter->host_layout().total_bytes : 0));
  plan.note(Finding::Level::kInfo, "draft",
            "drafts of up to {} tokens take {}; the speeds are those without them, since what they gain "
            "depends on the text",
            program.config.draft_tokens, bytes);
  if (Finding& last = plan.explanation.back(); last.code == "does_not_fit")
    last.detail += fmt::format("; --draft takes {} of that", bytes);
}

}  // namespace plimsoll
