#pragma once

#include <map>

#include "backends/cpu/kernels/kernel_types.h"
#include "engine/engine.h"
#include "tune/kernel_table.h"
#include "tune/successive_halving.h"

namespace plimsoll {

/// A KernelTuner times the kernel variants inside real passes. Steps with the same matrices share a SuccessiveHalving,
/// and each layer's step is one timing of it, so a single pass gives several rounds with the weights coming from memory
/// as they really do.
class KernelTuner final : public StepObserver {
 public:
  struct Result {
    std::vector<MatrixShape> shapes;  ///< That one step multiplies by.
    SuccessiveHalving::Outcome outcome;
  };

  /// Changes the kernels of `live` after every step, so the engine must be running with it.
  KernelTuner(const Program& program, Tuning& live, int tokens);

  size_t size() const { return entries_.size(); }
  bool is_over() const;
  void set_progress(double progress) { progress_ = progress; }
  void step_ended(const Step& step, std::span<const Span> spans, const StepTiming& timing, double seconds_ago) override;
  bool needs_lockstep() const override { return true; }

  /// Those that were decided, the most time-consuming first.
  std::vector<Result> results() const;

 private:
  struct Entry {
    std::vector<MatrixShape> shapes;
    SuccessiveHalving halving{kPanelVariants};
    double seconds = 0;
  };

  const Program& program_;
  Tuning& live_;
  std::map<std::string, Entry> entries_;
  std::vector<Entry*> by_step_;  ///< Null for a step without variants.
  double progress_ = 0;
};

}  // namespace plimsoll
