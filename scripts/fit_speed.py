#!/usr/bin/env python3
"""Fit the speed model for other engines to published llama.cpp results, and report its errors on unseen devices.

The planner computes each row's terms: seconds of each kind of work at the device's peak rates. A row's time is the sum
of its terms, each times a coefficient, and times a factor for each of the device's traits. All devices share one
coefficient for each term, from which a class of devices departs as far as its rows demand. Errors are those of a device
that the fit has not seen, for each device in turn; speed_spread.py turns them into intervals.

    fit_speed.py DATA build/release/speed_terms --write src/plan/external/speed_coefficients.h

DATA has throughput.csv and models/configs. `make test` builds speed_terms.
"""

import argparse
import collections
import dataclasses
import functools
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speed_spread import Floats, Spread
from speed_table import Run, read_runs

# In the order of SpeedClass and SpeedTerm in src/plan/external/speed.h.
CLASSES = ("CUDA", "CUDA without tensor cores", "ROCm", "Vulkan", "SYCL", "Metal", "Metal with matrix units")
# Where the fit starts, and what a term stays near if the rows say nothing of it. 0 leaves a term out.
PRIORS = {
    "prefill": np.array([1, 0.15, 0.15, 0.3, 1, 5, 20, 0.2, 0, 0.3, 6, 1, 1, 2, 2, 0, 0]),
    "decode": np.array([1.2, 0, 2, 2, 0, 1, 2, 3, 1, 2, 6, 0, 0, 0, 0, 20, 1]),
}
# The weights of the ridge penalties: on the shared coefficients, on a class's departures, and on its level or a trait.
PULLS = np.array([0.02, 0.05, 0.2])
OUTLIER = 0.15  # A row whose logarithmic error is larger counts by its size, not by its square.
NOT_FITTED = ("mac-llm-bench",)  # Its machines may have been throttled. Its rows still count as errors.


@dataclasses.dataclass
class Phase:
    """The rows of prefill or of decode that have a measurement and a prediction."""

    name: str
    runs: list[Run]

    def __post_init__(self) -> None:
        self.used = np.flatnonzero(PRIORS[self.name])
        self.terms = np.array([run.terms for run in self.runs])[:, self.used]
        self.classes = np.array([run.speed_class for run in self.runs])
        self.traits = np.array([run.traits for run in self.runs])
        self.least_seconds = np.array([run.tokens / run.roofline for run in self.runs])
        self.devices = np.array([run.device for run in self.runs])
        self.seconds = np.array([run.tokens / run.measured for run in self.runs if run.measured])
        self.fitted = np.array([run.source not in NOT_FITTED for run in self.runs])
        # A device with hundreds of rows says more than one with a single row, but not hundreds of times more.
        counts = collections.Counter((run.device, run.source) for run in self.runs)
        self.weights = np.array([counts[run.device, run.source] ** -0.5 for run in self.runs])

        self.membership = np.column_stack([np.ones(len(self.runs)), np.eye(len(CLASSES))[self.classes]])
        self.levels = np.column_stack([self.membership[:, 1:], self.traits])

    def coefficients(self, logs: Floats) -> tuple[Floats, Floats]:
        """By class and used term, and by trait. `logs` has the shared row, the classes' departures, and the levels."""
        by_term, levels = np.split(logs, [-self.levels.shape[1]])
        by_term = by_term.reshape(1 + len(CLASSES), -1)
        exponents = by_term[0] + by_term[1:] + levels[: len(CLASSES), None]
        return PRIORS[self.name][self.used] * np.exp(exponents), np.exp(levels[len(CLASSES) :])

    def parts(self, logs: Floats) -> Floats:
        """Each row's seconds by used term."""
        by_class, by_trait = self.coefficients(logs)
        return np.asarray(self.terms * by_class[self.classes] * np.prod(by_trait**self.traits, axis=1)[:, None])

    def fit(self, rows: NDArray[np.bool_]) -> Floats:
        """The coefficients' logarithms, by Gauss-Newton steps."""
        pull = np.repeat(PULLS, [len(self.used), len(CLASSES) * len(self.used), self.levels.shape[1]])
        logs = np.zeros(len(pull))
        for _ in range(60):
            parts = self.parts(logs)[rows]
            errors = np.log(parts.sum(axis=1) / self.seconds[rows])
            weights = self.weights[rows] * OUTLIER / np.maximum(np.abs(errors), OUTLIER)
            shares = parts / parts.sum(axis=1, keepdims=True)
            by_term = (self.membership[rows, :, None] * shares[:, None, :]).reshape(len(shares), -1)
            slopes = np.column_stack([by_term, self.levels[rows]])
            curvature = slopes.T @ (slopes * weights[:, None]) + np.diag(pull)
            step = np.linalg.solve(curvature, slopes.T @ (weights * errors) + pull * logs)
            logs -= 0.7 * step
            if np.abs(step).max() < 5e-3:
                break
        return logs

    @functools.cached_property
    def whole_fit(self) -> Floats:
        return self.fit(self.fitted)

    @functools.cached_property
    def held_out(self) -> Floats:
        """Each row's seconds by term, from a fit without its device."""
        parts = np.zeros((len(self.runs), len(PRIORS[self.name])))
        for device in np.unique(self.devices):
            own = self.devices == device
            parts[np.ix_(own, self.used)] = self.parts(self.fit(self.fitted & ~own))[own]
        return parts

    @functools.cached_property
    def spread(self) -> Spread:
        return Spread(self.runs, self.held_out, self.seconds, self.least_seconds)

    def ratios(self, parts: Floats) -> Floats:
        """Each row's measured speed over the predicted."""
        return np.asarray(np.maximum(parts.sum(axis=1), self.least_seconds) / self.seconds)

    def roofline_ratios(self) -> Floats:
        """The same for the slower of reading and multiplying, each at an efficiency fitted to the class's others."""
        terms = np.array([run.terms for run in self.runs])
        limits = np.column_stack([self.least_seconds, terms[:, [1, 2, 3, 9]].sum(axis=1)])
        grid = np.exp(np.stack(np.meshgrid(np.arange(0, 2, 0.05), np.arange(-2, 2, 0.1)), axis=-1).reshape(-1, 2))
        ratios = (limits[:, None, :] * grid).max(axis=2) / self.seconds[:, None]
        losses = np.abs(np.log(ratios)) * (self.weights * self.fitted)[:, None]
        best = np.zeros(len(self.runs))
        for device, kind in set(zip(self.devices, self.classes, strict=True)):
            own, others = (self.devices == device) & (self.classes == kind), self.devices != device
            peers = others & (self.classes == kind)
            best[own] = ratios[own, losses[peers if peers.any() else others].sum(axis=0).argmin()]
        return best

    def select(self, experts: bool, deep: bool | None = None) -> NDArray[np.bool_]:
        return np.array([run.has_experts == experts and deep in (None, run.depth > 0) for run in self.runs])


def phases_of(runs: list[Run]) -> list[Phase]:
    return [Phase(name, [run for run in runs if run.phase == name and run.measured and run.terms]) for name in PRIORS]


def median_error(ratios: Floats) -> float:
    """Of the prediction, as a share of the measurement."""
    return float(np.median(np.abs(1 / ratios - 1)))


def header(phases: list[Phase]) -> str:
    def listed(values: Floats) -> str:
        return "{" + ", ".join(f"{value:.3g}" for value in values) + "}"

    lines = [
        "#pragma once\n",
        "// Written by scripts/fit_speed.py, from the published measurements in docs/performance.md. A row has a",
        "// class's coefficients in the order of SpeedTerm. The traits are stacked memory and several GPUs.\n",
        '#include "plan/external/speed.h"',
        '#include "plan/regression.h"\n',
        "namespace plimsoll {\n",
        "// clang-format off",
    ]
    for phase in phases:
        name = phase.name.capitalize()
        coefficients = np.zeros((len(CLASSES), len(PRIORS[phase.name])))
        coefficients[:, phase.used], traits = phase.coefficients(phase.whole_fit)
        lines.append(f"constexpr std::array<SpeedTerms, {len(CLASSES)}> k{name}Coefficients{{{{")
        for kind, row in zip(CLASSES, coefficients, strict=True):
            lines += [f"    // {kind}", f"    {listed(row)},"]
        lines += ["}};", f"constexpr std::array<double, 2> k{name}Traits{listed(traits)};"]
        lines += [f"inline Prior published_{phase.name}_prior() {{", "  return {{"]
        lines += [f'      {{"{kind}", {scale:.3g}}},' for kind, scale in phase.spread.scales.items()]
        lines += ["  }}, {:.3g}, {:.3g}, {:.3g}}};".format(*phase.spread.reaches()), "}"]
    return "\n".join([*lines, "// clang-format on\n", "}  // namespace plimsoll\n"])


def report(runs: list[Run], total: int, phases: list[Phase], speed_terms: Path) -> None:
    ran, failed = [run for run in runs if run.measured], [run for run in runs if not run.measured]
    print(f"{len(runs)} of {total} GPU rows have a shape; {sum(not run.terms for run in ran)} lack a device's rates")
    print(f"fits: {sum(run.fits for run in ran)} of {len(ran)} that ran, {sum(run.fits for run in failed)} of "
          f"{len(failed)} that ran out of memory")  # fmt: skip
    for phase in phases:
        ratios, covered = phase.ratios(phase.held_out), phase.spread.covered()
        print(f"{phase.name}, a device left out: median error {median_error(ratios):.1%} of {len(ratios)} rows, "
              f"roofline {median_error(phase.roofline_ratios()):.1%}, coverage {covered.mean():.1%}")  # fmt: skip
        for experts, deep in ((False, False), (False, True), (True, False), (True, True)):
            rows = phase.select(experts, deep)
            kind = f"{'experts' if experts else 'dense':8}{'deeper' if deep else 'depth 0':8}"
            print(f"  {kind}{median_error(ratios[rows]):6.1%}, coverage {covered[rows].mean():.0%}, "
                  f"{rows.sum()} rows of {len(set(phase.devices[rows]))} devices")  # fmt: skip
        imported = phase.spread.after_import(speed_terms)
        print(f"  after importing one model: {imported.error:.1%} (before, {median_error(ratios[imported.rows]):.1%}), "
              f"coverage {imported.coverage:.1%}, {len(imported.rows)} rows; median device "
              f"{np.median(list(imported.by_device.values())):.1%} of {len(imported.by_device)}")  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("speed_terms", type=Path)
    parser.add_argument("--write", metavar="HEADER", type=Path, help="write the coefficients and intervals here")
    args = parser.parse_args()
    runs, total = read_runs(args.data, args.speed_terms)
    phases = phases_of(runs)
    report(runs, total, phases, args.speed_terms)
    if args.write:
        args.write.write_text(header(phases))


if __name__ == "__main__":
    main()
