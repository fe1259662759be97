#pragma once

#include <map>

#include "history/llama_bench.h"
#include "history/run_import.h"

namespace plimsoll {

/// Makes runs of llama-bench's rows: finds each one's devices and model, and asks the cost model for its speed.
class BenchRunConverter {
 public:
  explicit BenchRunConverter(const BenchImportOptions& setting);

  /// The row must have one phase. `notes` gets what was assumed, and why the run cannot calibrate, if it cannot.
  RunRecord run_of(const BenchRow& row, std::vector<Finding>& notes);

 private:
  struct Shape {
    std::optional<ModelSizes> model_sizes;
    const char* origin = "";  ///< "file", "known" or "guessed".
  };
  struct Machine;

  const Shape& shape_for(const BenchRow& row);
  const std::optional<AcceleratorChoice>& gpu_named(const LoggedGpu& printed);
  Machine machine_for(const BenchRow& row, std::vector<Finding>& notes);
  void add_gpus(const BenchRow& row, Machine& machine, std::vector<Finding>& notes);
  Observed<double> host_bandwidth(const Machine& machine, int threads);
  /// Returns why there is no prediction, or nothing.
  std::string predict(const BenchRow& row, const Shape& shape, const Machine& machine, RunRecord& run);

  const BenchImportOptions& setting_;
  int64_t now_ms_;
  // A file has many rows, and few of each of these.
  std::map<std::string, Shape> shapes_;
  std::map<std::string, std::optional<AcceleratorChoice>> gpus_;
  std::map<int, Observed<double>> bandwidths_;
  std::optional<std::vector<Accelerator>> gpus_here_;
};

}  // namespace plimsoll
