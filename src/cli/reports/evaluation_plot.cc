#include "cli/reports/evaluation_plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/reports/text_reports.h"

namespace plimsoll {
namespace {

class SpeedAxis {
 public:
  explicit SpeedAxis(std::span<const HeldOutRun> runs) {
    constexpr double kMargin = 1.25;
    for (const HeldOutRun& run : runs) {
      least_ = std::min({least_, run.measured / kMargin, run.predicted.value / kMargin});
      most_ = std::max({most_, run.measured * kMargin, run.predicted.value * kMargin});
    }
  }

  /// From 0 to 1.
  double place(double speed) const { return std::clamp(std::log(speed / least_) / std::log(most_ / least_), 0.0, 1.0); }
  double speed(double place) const { return least_ * std::pow(most_ / least_, place); }

 private:
  double least_ = INFINITY;
  double most_ = 0;
};

}  // namespace

std::string text_plot(std::span<const HeldOutRun> runs) {
  constexpr int kRows = 19;
  constexpr int kColumns = 3 * (kRows - 1) + 1;
  const SpeedAxis axis(runs);
  std::vector<std::string> grid(kRows, std::string(kColumns, ' '));
  for (size_t row = 0; row < kRows; ++row) grid[row][3 * row] = '.';
  for (const HeldOutRun& run : runs) {
    char& cell = grid[std::lround(axis.place(run.predicted.value) * (kRows - 1))]
                     [std::lround(axis.place(run.measured) * (kColumns - 1))];
    const char mark = run.is_prefill ? 'p' : 'd';
    cell = cell == ' ' || cell == '.' || cell == mark ? mark : '*';
  }
  std::string text = "predicted tokens/s (p prefill, d decode, * both; the dots are a perfect prediction)\n";
  for (int row = kRows - 1; row >= 0; --row) {
    grid[row].erase(grid[row].find_last_not_of(' ') + 1);
    text += fmt::format("{:>8} |{}\n", row % 6 == 0 ? format_speed(axis.speed(row / (kRows - 1.0))) : "", grid[row]);
  }
  text += fmt::format("{:9}+{:-<{}}\n{:10}", "", "", kColumns, "");
  for (int third = 0; third < 3; ++third) text += fmt::format("{:<18}", format_speed(axis.speed(third / 3.0)));
  return text + format_speed(axis.speed(1)) + " measured\n";
}

std::string svg_plot(std::span<const HeldOutRun> runs) {
  constexpr double kLeft = 70;
  constexpr double kTop = 50;
  constexpr double kSide = 500;
  const SpeedAxis axis(runs);
  const auto x = [&](double speed) { return kLeft + kSide * axis.place(speed); };
  const auto y = [&](double speed) { return kTop + kSide * (1 - axis.place(speed)); };
  std::string svg =
      R"svg(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 600 610" font-family="sans-serif" font-size="12">
<title>Predicted against measured speed, each model held out</title>
<rect width="600" height="610" fill="white"/>
<text x="70" y="34"><tspan fill="#b35900">&#9679; prefill</tspan><tspan dx="14" fill="#0059b3">&#9679; decode</tspan><tspan dx="14">| 90% interval</tspan><tspan dx="14" fill="#777">&#9675; roofline</tspan></text>
<text x="320" y="595" text-anchor="middle">measured tokens/s</text>
<text transform="translate(18 300) rotate(-90)" text-anchor="middle">predicted tokens/s, its model held out</text>
<path d="M70 50V550H570M70 550L570 50" fill="none" stroke="#777"/>
)svg";
  for (double decade = std::pow(10, std::floor(std::log10(axis.speed(0)))); decade < axis.speed(1); decade *= 10) {
    for (const double tick : {decade, 2 * decade, 5 * decade}) {
      if (tick < axis.speed(0) || tick > axis.speed(1)) continue;
      svg += fmt::format(
          R"(<path d="M{0:.1f} 50V550M70 {1:.1f}H570" stroke="#eee"/><text x="{0:.1f}" y="568" )"
          R"(text-anchor="middle">{2:g}</text><text x="64" y="{1:.1f}" dy="4" text-anchor="end">{2:g}</text>)"
          "\n",
          x(tick), y(tick), tick);
    }
  }
  for (const HeldOutRun& run : runs) {
    const char* colour = run.is_prefill ? "#b35900" : "#0059b3";
    if (run.roofline && *run.roofline < axis.speed(1)) {
      svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5" fill="none" stroke="#999"/>)", x(run.measured),
                         y(*run.roofline));
    }
    svg += fmt::format(R"(<path d="M{0:.1f} {1:.1f}V{2:.1f}" stroke="{4}" opacity="0.4"/>)"
                       R"(<circle class="run" cx="{0:.1f}" cy="{3:.1f}" r="3" fill="{4}"/>)"
                       "\n",
                       x(run.measured), y(run.predicted.low), y(run.predicted.high), y(run.predicted.value), colour);
  }
  return svg + "</svg>\n";
}

}  // namespace plimsoll
