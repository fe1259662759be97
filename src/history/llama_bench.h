#pragma once

// Parses what llama-bench prints, in any of its formats. Markdown leaves out every setting that has its default.

#include <optional>
#include <string>
#include <vector>

#include "history/imported_rows.h"

namespace plimsoll {

struct LoggedGpu {
  std::string name;
  uint64_t memory_gib = 0;  ///< 0 unless a log line says.
};

struct BenchRow {
  size_t line = 0;
  std::optional<int64_t> time_ms;
  std::string build;
  std::string cpu;
  std::vector<LoggedGpu> gpus;        ///< All that the machine has.
  std::vector<std::string> backends;  ///< In lower case, with "cpu" and the BLAS libraries left out.

  std::string description;  ///< "llama 7B Q4_0"
  std::string file;
  uint64_t bytes = 0;
  uint64_t parameters = 0;

  std::optional<int> threads;
  int chunk = 512;
  int gpu_layers = -1;  ///< All, if negative.
  int cpu_expert_layers = 0;
  bool flash_attention = false;
  std::string key_type = "f16";
  std::string value_type = "f16";
  std::optional<std::vector<size_t>> gpus_used;  ///< Their places in `gpus`, if a flag chose some.
  std::string unusual_flag;                      ///< One whose effect the cost model does not know.

  int prompt_tokens = 0;
  int generated_tokens = 0;
  int depth = 0;
  double tps = 0;
  double deviation = 0;
  int repetitions = 5;
};

bool is_bench_row(const ImportedRow& row);

/// Gathers rows, and gives them what the log lines around them say of the GPUs and the build.
class BenchReader {
 public:
  /// Throws kUsage.
  void add_row(const ImportedRow& row);
  void add_log_line(std::string_view line);
  std::vector<BenchRow> finish();

 private:
  void add_gpu(uint64_t index, LoggedGpu gpu);

  std::vector<BenchRow> rows_;
  std::vector<LoggedGpu> logged_gpus_;
  size_t rows_before_build_ = 0;
};

}  // namespace plimsoll
