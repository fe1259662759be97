#!/usr/bin/env python3
"""Compare Plimsoll's prefill and decode speed with any llama-bench, on the same files and threads.

    compare.py --peer llama.cpp/build/bin/llama-bench model.gguf other.gguf
    compare.py --peer llama.cpp/build/bin/llama-bench --shapes /tmp/shapes --json results.json

The engines take turns, in an order that flips each round, so that a drifting machine favours neither. In the first
round the peer runs with flash attention on and off, and keeps the faster for that file and test. A ratio is
Plimsoll's speed over the peer's within one round; the table gives the median and the range over the rounds.
Use a quiet machine. Markdown goes to standard output, and progress to standard error.
"""

import argparse
import dataclasses
import json
import os
import platform
import re
import statistics
from pathlib import Path
from typing import Any

import shaped_gguf
from common import DEFAULT_PLIMSOLL, execute, markdown_table, progress

SHAPES = ("llama-3.2-1b", "qwen3-4b")
QUANTS = ("q4_k_m", "q4_0", "q8_0")
WARM_UP_TOKENS = 32


@dataclasses.dataclass
class Case:
    """One test of one file, with a speed in tokens a second for each round."""

    model: Path
    phase: str  # "prefill" or "decode"
    tokens: int
    depth: int
    flash_attention: bool | None = None  # The peer's faster setting, once known.
    ours: list[float] = dataclasses.field(default_factory=list)
    peer: list[float] = dataclasses.field(default_factory=list)
    predicted: list[float] = dataclasses.field(default_factory=list)

    @property
    def test(self) -> str:
        return f"{'pp' if self.phase == 'prefill' else 'tg'}{self.tokens}" + (f" @ d{self.depth}" if self.depth else "")

    @property
    def ratios(self) -> list[float]:
        return [ours / peer for ours, peer in zip(self.ours, self.peer, strict=True)]

    @property
    def prediction_error(self) -> float:
        """Of the first prediction, since later ones may have learned from these very runs."""
        return self.predicted[0] / statistics.median(self.ours) - 1

    def workload(self) -> list[object]:
        prompt, generated = (self.tokens, 0) if self.phase == "prefill" else (0, self.tokens)
        return ["-p", prompt, "-n", generated, *(["-d", self.depth] if self.depth else []), "-r", 1]


class Peer:
    """A llama-bench. Its flags and field names vary with its age and its fork."""

    def __init__(self, path: str, threads: int, full_warm_up: bool) -> None:
        self.path, self.threads = path, threads
        usage = execute(path, "--help").stdout
        self.off_on = ("off", "on") if re.search(r"--flash-attn <on\|off", usage) else ("0", "1")
        self.short_warm_up = not full_warm_up and "--no-warmup" in usage
        self.version = "unknown"

    def speed(self, case: Case, flash_attention: bool) -> float:
        flags: list[object] = ["-m", case.model, "-t", self.threads, "-ngl", 0, "-fa", self.off_on[flash_attention]]
        if self.short_warm_up and case.phase == "prefill":
            # Its own warm-up repeats the whole prompt. A short test first touches every weight as well, as does -d.
            flags += ["--no-warmup", *([] if case.depth else ["-p", WARM_UP_TOKENS])]
        row = json.loads(execute(self.path, *flags, *case.workload(), "-o", "json").stdout)[-1]
        assert row["n_prompt"] + row["n_gen"] == case.tokens, row
        backends = row.get("backends", "not reported")
        self.version = f"build {row.get('build_number')} ({row.get('build_commit')}), back ends: {backends}"
        return float(row["avg_ts"])

    def measure(self, case: Case) -> None:
        settings = [False, True] if case.flash_attention is None else [case.flash_attention]
        speed, case.flash_attention = max((self.speed(case, setting), setting) for setting in settings)
        case.peer.append(speed)


@dataclasses.dataclass
class Plimsoll:
    path: str
    threads: int

    def measure(self, case: Case) -> None:
        same_terms = ["--threads", self.threads, "--weights", "stored", "--kv", "f16"]
        result = json.loads(execute(self.path, "bench", case.model, *case.workload(), *same_terms, "--json").stdout)
        case.ours.append(result["measured"][f"{case.phase}_tps"])
        case.predicted.append(result["plan"]["predicted"][f"{case.phase}_tps"]["value"])


def write_shapes(folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = {folder / f"{shape}-{quant}.gguf": (shape, quant) for shape in SHAPES for quant in QUANTS}
    for path, (shape, quant) in paths.items():
        if not path.exists():
            progress(f"writing {path}")
            shaped_gguf.write(shaped_gguf.SHAPES[shape], quant, path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
    return list(paths)


def cpu_name() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else platform.machine()


def spread(ratios: list[float]) -> dict[str, float]:
    return {"median": statistics.median(ratios), "low": min(ratios), "high": max(ratios)}


def geometric_means(cases: list[Case]) -> dict[str, dict[str, float]]:
    """For each phase, the mean over files within each round, then its spread over the rounds."""
    means = {}
    for phase in dict.fromkeys(case.phase for case in cases):
        rounds = zip(*(case.ratios for case in cases if case.phase == phase), strict=True)
        means[phase] = spread([statistics.geometric_mean(ratios) for ratios in rounds])
    return means


def describe(ratio: dict[str, float]) -> str:
    return f"{ratio['median']:.2f}× ({ratio['low']:.2f} to {ratio['high']:.2f})"


def markdown(cases: list[Case], setting: dict[str, Any]) -> str:
    header = ["Model", "Test", "Plimsoll t/s", "Peer t/s", "Peer's flash attention", "Ratio", "Predicted t/s", "Error"]
    rows = [
        [
            case.model.stem,
            case.test,
            f"{statistics.median(case.ours):.1f}",
            f"{statistics.median(case.peer):.1f}",
            "on" if case.flash_attention else "off",
            describe(spread(case.ratios)),
            f"{case.predicted[0]:.1f}",
            f"{case.prediction_error:+.0%}",
        ]
        for case in cases
    ]
    lines = [f"- {name.replace('_', ' ').capitalize()}: {value}" for name, value in setting.items()]
    lines += ["", markdown_table(header, rows), ""]
    lines += [f"- Geometric mean, {phase}: {describe(mean)}" for phase, mean in geometric_means(cases).items()]
    lines += [f"- Largest prediction error: {max((case.prediction_error for case in cases), key=abs):+.0%}"]
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("models", nargs="*", type=Path, metavar="GGUF")
    add("--peer", required=True, metavar="LLAMA_BENCH", help="built for this CPU")
    add("--plimsoll", default=str(DEFAULT_PLIMSOLL), metavar="BINARY", help="default: build/release/plimsoll")
    add("--shapes", type=Path, metavar="FOLDER", help="add six real-shape files (12 GB), written here if missing")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: %(default)s")
    add("-p", type=int, default=512, metavar="N", help="tokens of prefill; 0 skips the test (default: 512)")
    add("-n", type=int, default=128, metavar="N", help="tokens of decode; 0 skips the test (default: 128)")
    add("-d", type=int, default=0, metavar="N", help="tokens of context before each test (default: 0)")
    add("-r", "--rounds", type=int, default=3, help="default: 3")
    add(
        "--full-warm-up",
        action="store_true",
        help=f"the peer warms up on the whole prompt, not {WARM_UP_TOKENS} tokens",
    )
    add("--json", type=Path, metavar="FILE", help="also save every measurement")
    args = parser.parse_args()
    if not args.models and not args.shapes:
        parser.error("give GGUF files, or --shapes")
    if min(args.rounds, args.threads, max(args.p, args.n)) < 1 or min(args.p, args.n, args.d) < 0:
        parser.error("rounds, threads and one of -p and -n must be positive, and no count negative")
    for model in args.models:
        if not model.is_file():
            parser.error(f"no such file: {model}")
    return args


def main() -> None:
    args = parse_arguments()
    version = execute(args.plimsoll, "--version").stdout.strip()
    ours, peer = Plimsoll(args.plimsoll, args.threads), Peer(args.peer, args.threads, args.full_warm_up)
    models = args.models + (write_shapes(args.shapes) if args.shapes else [])
    tests = {"prefill": args.p, "decode": args.n}
    cases = [Case(model, phase, tokens, args.d) for model in models for phase, tokens in tests.items() if tokens]
    for case in cases:
        for index in range(args.rounds):
            for measure in (peer.measure, ours.measure) if index % 2 else (ours.measure, peer.measure):
                measure(case)
            progress(f"{case.model.stem} {case.test}: {case.ours[-1]:.1f} t/s against {case.peer[-1]:.1f}")

    setting = {
        "processor": cpu_name(),
        "threads": args.threads,
        "rounds": args.rounds,
        "plimsoll": version,
        "peer": peer.version,
        "peer_warm_up": f"{WARM_UP_TOKENS} tokens" if peer.short_warm_up else "its own",
    }
    print(markdown(cases, setting))
    if args.json:
        listed = [dataclasses.asdict(case) | {"model": case.model.name, "ratio": spread(case.ratios)} for case in cases]
        document = setting | {"cases": listed, "geometric_means": geometric_means(cases)}
        args.json.write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    main()
