#pragma once

// Makes the request for another engine from the options, this machine and the catalogue.

#include "api/options/run_options.h"

namespace plimsoll {

/// Finds the GPUs, the budgets and the installed program, and takes --memory, --ctx, --parallel, --threads, --kv,
/// --min-tps and the workload from `options`. The caller sets `model`. It forks, so call it before starting threads.
ExternalRequest external_request(const RunOptions& options, ExternalEngine engine, EngineUse use = EngineUse::kServe);

/// Throws kBadModel for a file that other engines would misread.
EngineModel engine_model(const ModelAddress& address);

}  // namespace plimsoll
