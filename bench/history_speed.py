"""How long `plan` takes with a long history, beside none.

    python3 bench/history_speed.py model.gguf

It benches the model once, stores varied copies of that run and of a llama-bench row, and times whole processes.
"""

import argparse
import contextlib
import json
import os
import random
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from common import DEFAULT_PLIMSOLL, execute, markdown_table, progress

LLAMA_BENCH = """\
| model | size | params | backend | ngl | test | t/s |
| llama 7B Q4_0 | 3.56 GiB | 6.74 B | CUDA | 99 | pp512 | 10000.00 ± 1.00 |
| llama 7B Q4_0 | 3.56 GiB | 6.74 B | CUDA | 99 | tg128 | 180.00 ± 1.00 |
"""
PLANS = {"plan": [], "plan --device rtx4090": ["--device", "rtx4090"]}


def fill(plimsoll: Path, model: Path, home: Path, count: int) -> None:
    """Half of the runs are of our engine on this machine, and half of llama.cpp on the GPU that is planned for."""
    execute(plimsoll, "bench", model, "-p", 32, "-n", 8, "-r", 1)
    table = home / "table.md"
    table.write_text(LLAMA_BENCH)
    execute(plimsoll, "runs", "import", table, "--device", "rtx4090")
    with contextlib.closing(sqlite3.connect(home / "history.sqlite3")) as database, database:
        columns = [column[1] for column in database.execute("PRAGMA table_info(runs)")]
        ours, *theirs = (dict(zip(columns, row, strict=True)) for row in database.execute("SELECT * FROM runs"))
        generator = random.Random(1)
        for index in range(count - 1 - len(theirs)):
            run: dict[str, Any] = (ours if index % 2 else theirs[index // 2 % len(theirs)]) | {"id": f"copy{index}"}
            run["time"] -= 1000 * index
            for speed in ("prefill_tps", "decode_tps"):
                run[speed] = run[speed] and run[speed] * generator.lognormvariate(0, 0.05)
            database.execute(f"INSERT INTO runs VALUES ({', '.join('?' * len(columns))})", list(run.values()))


def milliseconds(repetitions: int, *command: object) -> str:
    execute(*command)  # The first may probe.
    times = []
    for _ in range(repetitions):
        start = time.perf_counter()
        execute(*command)
        times.append(1000 * (time.perf_counter() - start))
    return f"{statistics.median(times):.0f} ({max(times):.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--plimsoll", type=Path, default=DEFAULT_PLIMSOLL)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--repetitions", type=int, default=9)
    parser.add_argument("--home", type=Path, help="a folder in which to keep the history, and to reuse it from")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        home = arguments.home or Path(scratch)
        os.environ |= {"PLIMSOLL_HOME": str(home), "PLIMSOLL_HISTORY": "on"}
        if not (home / "history.sqlite3").exists():
            progress(f"storing {arguments.runs} runs")
            fill(arguments.plimsoll, arguments.model, home, arguments.runs)
        total = json.loads(execute(arguments.plimsoll, "runs", "list", "--json").stdout)["total"]
        rows = []
        for name, flags in PLANS.items():
            cells = [f"`{name}`"]
            for switch in ("off", "on"):
                os.environ["PLIMSOLL_HISTORY"] = switch
                cells.append(milliseconds(arguments.repetitions, arguments.plimsoll, "plan", arguments.model, *flags))
            rows.append(cells)
        megabytes = (home / "history.sqlite3").stat().st_size / 1e6
    print(markdown_table(["Median (slowest) ms", "History off", f"{total:,} runs, {megabytes:.0f} MB"], rows))


if __name__ == "__main__":
    main()
