#pragma once

// Plots predicted against measured speed, both on one logarithmic scale, so that a perfect prediction is on the
// diagonal.

#include "tune/evaluation.h"

namespace plimsoll {

/// Whole lines for a terminal. There must be a run.
std::string text_plot(std::span<const HeldOutRun> runs);
/// An SVG document, with each run's interval and its roofline.
std::string svg_plot(std::span<const HeldOutRun> runs);

}  // namespace plimsoll
