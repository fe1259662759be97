#pragma once

// Imports runs from a file: our own exports, or llama-bench's results, which get the cost model's figures here.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "device/accelerator.h"
#include "device/device.h"
#include "history/run_record.h"
#include "model/model_sizes.h"

namespace plimsoll {

/// What llama-bench's rows are matched against.
struct BenchImportOptions {
  std::vector<Accelerator> catalogue;
  Device this_machine;
  /// These two are asked only if a row needs them.
  std::function<std::vector<Accelerator>()> gpus_here;
  std::function<Observed<double>(int threads)> bandwidth_here;

  // What the user has said of the rows.
  std::optional<AcceleratorChoice> device;
  bool ran_on_this_cpu = false;
  std::optional<double> host_bandwidth_gbs;
  std::vector<ModelSizes> models;
};

struct ImportedRuns {
  std::vector<RunRecord> runs;
  size_t skipped = 0;
  std::vector<Finding> findings;  ///< On rows that were skipped, or that cannot calibrate anything.
};

/// Adds the runs of one file. Throws kUsage, naming the line, for a bad row, and for a file with no runs at all.
void import_runs(std::string bytes, std::string_view file, const BenchImportOptions& setting, ImportedRuns& imported);

}  // namespace plimsoll
