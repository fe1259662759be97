"""compare.py's measurements as Markdown: a table for each test, with the ratio against the faster peer."""

import dataclasses
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from common import markdown_table

OURS = "plimsoll"

Row = dict[str, Any]  # One measurement, as a line of the results file has it.


@dataclasses.dataclass
class Case:
    """One test of one file. `rows` are by engine and then by round."""

    rows: dict[str, dict[int, Row]] = dataclasses.field(default_factory=dict)

    def values(self, engine: str, field: str = "value") -> dict[int, float]:
        return {index: row[field] for index, row in self.rows.get(engine, {}).items() if row.get(field) is not None}

    def median(self, engine: str, field: str = "value") -> float | None:
        values = self.values(engine, field)
        return statistics.median(values.values()) if values else None

    def ratios(self, is_time: bool) -> list[float]:
        """For each round, how many times faster Plimsoll was than the peer with the best median."""
        medians = {engine: median for engine in self.rows if engine != OURS and (median := self.median(engine))}
        if not medians:
            return []
        ours, peer = self.values(OURS), self.values((min if is_time else max)(medians, key=medians.__getitem__))
        return [peer[index] / ours[index] if is_time else ours[index] / peer[index] for index in ours if index in peer]


def switches_text(switches: Mapping[str, int]) -> str:
    return ", ".join(name for name, value in sorted(switches.items()) if value) or "plain"


def figure_cell(case: Case, engine: str, is_time: bool) -> str:
    median = case.median(engine)
    if median is None:
        return "failed" if engine in case.rows else "not run"
    figure = f"{median:.2f}" if is_time or median < 10 else f"{median:.1f}" if median < 100 else f"{median:.0f}"
    switches = next(iter(case.rows[engine].values())).get("switches")
    return f"{figure} ({switches_text(switches)})" if switches else figure


def ratio_cell(ratios: Sequence[float]) -> str:
    if not ratios:
        return "unknown"
    return f"{statistics.median(ratios):.2f}×" + (f" ({min(ratios):.2f} to {max(ratios):.2f})" if ratios[1:] else "")


def own_cells(case: Case, kind: Row, single_sequence: float | None) -> dict[str, str]:
    """By heading: Plimsoll against the machine's limits, against itself, and against its prediction."""

    def share(field: str) -> str:
        median = case.median(OURS, field)
        return "unknown" if median is None else f"{median:.0%}"

    if kind["phase"] == "start":
        return {}
    ours, predicted = case.median(OURS), case.values(OURS, "predicted")
    if kind["sequences"] > 1:
        cells = {"Over one sequence": f"{ours / single_sequence:.2f}×" if ours and single_sequence else "unknown"}
    elif kind["phase"] == "prefill":
        cells = {"GEMMs, of kernel": share("of_kernel"), "Of peak": share("of_peak")}
    else:
        cells = {"Of best read": share("of_read")}
    # The first prediction, since later ones may have learned from these very runs.
    return cells | {"Predicted": f"{predicted[min(predicted)] / ours - 1:+.0%}" if ours and predicted else "unknown"}


def section(kind: Row, cases: Mapping[str, Case], engines: Sequence[str], singles: Mapping[str, float | None]) -> str:
    is_time = kind["phase"] == "start"
    table, own, ratios = [], {}, []
    for model, case in cases.items():
        own = own_cells(case, kind, singles.get(model))
        figures = [figure_cell(case, engine, is_time) for engine in engines]
        table.append([model, *figures, ratio_cell(case.ratios(is_time)), *own.values()])
        ratios += [statistics.median(case.ratios(is_time))] if case.ratios(is_time) else []
    text = f"### {kind['test']}, in {'seconds' if is_time else 'tokens/s'}\n\n"
    text += markdown_table(["Model", *engines, "Against the faster peer", *own], table)
    if ratios:
        text += f"\n\nOver {len(ratios)} of {len(cases)} files, the geometric mean is "
        text += f"{statistics.geometric_mean(ratios):.2f}× and the lowest ratio {min(ratios):.2f}×."
    return text


def markdown(setting: Mapping[str, Any], measurements: Iterable[Row]) -> str:
    """A later measurement replaces an earlier one of the same round."""
    rows = list({(row["test"], row["model"], row["engine"], row["round"]): row for row in measurements}.values())
    engines = sorted(dict.fromkeys(row["engine"] for row in rows), key=lambda engine: engine != OURS)
    kinds = {row["test"]: row for row in rows}
    tests: dict[str, dict[str, Case]] = {test: {} for test in kinds}
    for row in rows:
        tests[row["test"]].setdefault(row["model"], Case()).rows.setdefault(row["engine"], {})[row["round"]] = row
    singles = {
        model: case.median(OURS)
        for test, kind in kinds.items()
        if (kind["phase"], kind["depth"], kind["sequences"]) == ("decode", 0, 1)
        for model, case in tests[test].items()
    }

    lines = [f"- Processor: {setting['processor']}, {setting['threads']} threads"]
    for engine in engines:
        versions = sorted({row["version"] for row in rows if row["engine"] == engine} - {"unknown"}) or ["unknown"]
        environment = [f"{name}={value}" for name, value in setting["environments"].get(engine, {}).items()]
        lines.append(f"- {engine}: {', '.join([*versions, *environment])}")
    failures = dict.fromkeys(f"- {row['engine']}, {row['model']}: {row['error']}" for row in rows if "error" in row)
    sections = [section(kinds[test], cases, engines, singles) for test, cases in tests.items()]
    return "\n\n".join(["\n".join(lines), *sections, *(["### Failures", "\n".join(failures)] if failures else [])])
