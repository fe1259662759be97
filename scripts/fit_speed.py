#!/usr/bin/env python3
"""Fit the speed model for other engines to published llama.cpp results, and report its errors on unseen devices.

The planner computes each row's terms: seconds of each kind of work at the device's peak rates. A row's time is the sum
of its terms, each times a coefficient. All devices share one coefficient for each term, from which a class of devices
departs as far as its rows demand. Errors are those of a device that the fit has not seen, for each device in turn.

    fit_speed.py DATA build/release/speed_terms --write src/external/speed_coefficients.h

DATA has throughput.csv and models/configs. `make test` builds speed_terms.
"""

import argparse
import collections
import dataclasses
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speed_table import Run, read_runs

Floats = NDArray[np.float64]

# In the order of SpeedClass and SpeedTerm in src/external/speed.h.
CLASSES = ("CUDA", "CUDA without tensor cores", "ROCm", "Vulkan", "SYCL", "Metal", "Metal with matrix units")
# Where the fit starts, and what a term stays near if the rows say nothing of it. 0 leaves a term out.
PRIORS = {
    "prefill": np.array([1, 0.5, 0.5, 1, 1, 0, 0, 0.2, 0, 1, 6]),
    "decode": np.array([1.2, 0, 2, 2, 0, 1, 2, 3, 1, 2, 6]),
}
SHARED_PULL = 0.02
CLASS_PULL = 0.05
OUTLIER = 0.15  # A row whose logarithmic error is larger counts by its size, not by its square.
INTERVAL = (0.1, 0.9)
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
        self.devices = np.array([run.device for run in self.runs])
        self.seconds = np.array([run.tokens / run.measured for run in self.runs if run.measured])
        self.fitted = np.array([run.source not in NOT_FITTED for run in self.runs])
        # A device with hundreds of rows says more than one with a single row, but not hundreds of times more.
        counts = collections.Counter((run.device, run.source) for run in self.runs)
        self.weights = np.array([counts[run.device, run.source] ** -0.5 for run in self.runs])

    def fit(self, rows: NDArray[np.bool_]) -> Floats:
        """Coefficients by class and term, by Gauss-Newton steps on their logarithms."""
        terms, classes, seconds = self.terms[rows], self.classes[rows], self.seconds[rows]
        prior = PRIORS[self.name][self.used]
        logs = np.zeros((1 + len(CLASSES), len(prior)))  # The shared row, then each class's departure.
        pull = np.repeat([SHARED_PULL] + [CLASS_PULL] * len(CLASSES), len(prior))
        membership = np.column_stack([np.ones(len(classes)), np.eye(len(CLASSES))[classes]])
        for _ in range(40):
            parts = terms * prior * np.exp(membership @ logs)
            errors = np.log(parts.sum(axis=1) / seconds)
            weights = self.weights[rows] * OUTLIER / np.maximum(np.abs(errors), OUTLIER)
            shares = parts / parts.sum(axis=1, keepdims=True)
            slopes = (membership[:, :, None] * shares[:, None, :]).reshape(len(classes), -1)
            curvature = slopes.T @ (slopes * weights[:, None]) + np.diag(pull)
            step = np.linalg.solve(curvature, slopes.T @ (weights * errors) + pull * logs.ravel())
            logs -= 0.7 * step.reshape(logs.shape)
            if np.abs(step).max() < 2e-3:
                break
        coefficients = np.zeros((len(CLASSES), len(PRIORS[self.name])))
        coefficients[:, self.used] = prior * np.exp(logs[0] + logs[1:])
        return coefficients

    def ratios(self, coefficients: Floats) -> Floats:
        """Each row's measured speed over the predicted."""
        return np.asarray((self.terms * coefficients[self.classes][:, self.used]).sum(axis=1) / self.seconds)

    def held_out_ratios(self) -> Floats:
        ratios = np.zeros(len(self.runs))
        for device in np.unique(self.devices):
            own = self.devices == device
            ratios[own] = self.ratios(self.fit(self.fitted & ~own))[own]
        return ratios

    def select(self, experts: bool, deep: bool | None = None) -> NDArray[np.bool_]:
        return np.array([run.has_experts == experts and deep in (None, run.depth > 0) for run in self.runs])


def phases_of(runs: list[Run]) -> list[Phase]:
    return [Phase(name, [run for run in runs if run.phase == name and run.measured and run.terms]) for name in PRIORS]


def median_error(ratios: Floats) -> float:
    """Of the prediction, as a share of the measurement."""
    return float(np.median(np.abs(1 / ratios - 1)))


def intervals(phase: Phase, held_out: Floats) -> list[Floats]:
    """For dense models, then for those with experts."""
    return [np.quantile(held_out[phase.select(experts)], INTERVAL) for experts in (False, True)]


def header(phases: list[Phase], held_out: list[Floats]) -> str:
    def listed(values: Floats) -> str:
        return "{" + ", ".join(f"{value:.4g}" for value in values) + "}"

    lines = [
        "#pragma once\n",
        "// Written by scripts/fit_speed.py, from the published measurements that docs/engines.md credits.",
        "// A row has a class's coefficients in the order of SpeedTerm. An interval multiplies the predicted speed.\n",
        '#include "external/speed.h"\n',
        "namespace plimsoll {\n",
        "// clang-format off",
    ]
    for phase, ratios in zip(phases, held_out, strict=True):
        name = phase.name.capitalize()
        lines.append(f"constexpr std::array<SpeedTerms, {len(CLASSES)}> k{name}Coefficients{{{{")
        lines += [f"    {listed(row)},  // {kind}" for kind, row in zip(CLASSES, phase.fit(phase.fitted), strict=True)]
        lines += ["}};", f"constexpr std::array<std::array<double, 2>, 2> k{name}Intervals{{{{"]
        ends = zip(("Dense", "With experts"), intervals(phase, ratios), strict=True)
        lines += [*(f"    {listed(pair)},  // {kind}" for kind, pair in ends), "}};"]
    return "\n".join([*lines, "// clang-format on\n", "}  // namespace plimsoll\n"])


def report(runs: list[Run], total: int, phases: list[Phase], held_out: list[Floats]) -> None:
    ran, failed = [run for run in runs if run.measured], [run for run in runs if not run.measured]
    print(f"{len(runs)} of {total} GPU rows have a shape; {sum(not run.terms for run in ran)} lack a device's rates")
    print(f"fits: {sum(run.fits for run in ran)} of {len(ran)} that ran, {sum(run.fits for run in failed)} of "
          f"{len(failed)} that ran out of memory")  # fmt: skip
    for phase, ratios in zip(phases, held_out, strict=True):
        for experts, deep in ((False, False), (False, True), (True, False), (True, True), (True, None)):
            rows = phase.select(experts, deep)
            depth = {False: "depth 0", True: "deeper", None: "all"}[deep]
            size = f"{rows.sum()} rows of {len(set(phase.devices[rows]))} devices"
            kind = "experts" if experts else "dense"
            print(f"{phase.name:8}{kind:8}{depth:8}median error {median_error(ratios[rows]):6.1%}  {size}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("speed_terms", type=Path)
    parser.add_argument("--write", metavar="HEADER", type=Path, help="write the coefficients and intervals here")
    args = parser.parse_args()
    runs, total = read_runs(args.data, args.speed_terms)
    phases = phases_of(runs)
    held_out = [phase.held_out_ratios() for phase in phases]
    report(runs, total, phases, held_out)
    if args.write:
        args.write.write_text(header(phases, held_out))


if __name__ == "__main__":
    main()
