#include "api/session.h"

#include "api/draft_source.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "model/tied_head.h"

namespace plimsoll {

Session::Session(Model& model, const PlannedRun& run, const ProgressListener& progress) {
  if (!run.plan.fits) fail(ErrorKind::kDoesNotFit, "does_not_fit", "{}", run.plan.explanation.back().detail);
  const Checkpoint& checkpoint = model.fetch_weights();
  const Checkpoint& drafts_from = run.draft_files ? run.draft_files->fetch_weights() : checkpoint;
  check_tied_head(*model.spec(), checkpoint);
  const Stopwatch stopwatch;
  const auto load = [&] {
    cached_ = cached_weights(run.plan.program(), checkpoint, run.plan.weights, run.weight_cache);
    const Checkpoint& files = cached_ ? cached_->checkpoint : checkpoint;
    cache_files_if_room(files, run.plan.budget_bytes() - run.plan.memory().peak_bytes);
    engine_.emplace(cached_ ? std::move(cached_->program) : Program(run.plan.program()), files, cpu_backend(),
                    progress.of_stage("loading"));
  };
  try {
    load();
  } catch (const Error& error) {
    if (error.code() != "damaged_cache") throw;
    load();  // The cache has been removed, so the weights are quantized anew.
  }
  scheduler_.emplace(*engine_, run.plan.own->draft.is_on()
                                   ? make_speculator(run.plan.own->draft, *engine_, drafts_from, progress)
                                   : nullptr);
  load_ms_ = 1000 * stopwatch.seconds();
}

}  // namespace plimsoll
