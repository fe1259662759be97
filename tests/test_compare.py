"""bench/compare.py, with stand-ins for the peers whose speeds are known."""

import json
import subprocess
import sys
from pathlib import Path

import shaped_gguf
from comparison_report import markdown

SCRIPT = Path(__file__).resolve().parent.parent / "bench/compare.py"

# Repacking doubles prefill and slows decode; flash attention adds 1 to both.
LLAMA_BENCH = f"""#!{sys.executable}
import json, os, sys
if sys.argv[1] == "--help":
    sys.exit(print("-fa, --flash-attn <0|1>", "-rtr, --run-time-repack <0|1>"))
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
print(flags, file=open(sys.argv[0] + ".calls", "a"))
speed, repacks = float(os.environ["SPEED"]), flags["-rtr"] == "1"
for flash in map(int, flags["-fa"].split(",")):
    for p, n, factor in (int(flags["-p"]), 0, 2 if repacks else 1), (0, int(flags["-n"]), 0.8 if repacks else 1):
        if p or n:
            print("repacked", json.dumps(dict(build_commit="x", n_prompt=p, n_gen=n, avg_ts=speed * factor + flash)))
"""


def test_each_peer_gets_its_best_flags_and_nothing_is_measured_twice(plimsoll, tmp_path):
    model, results = tmp_path / "tiny.gguf", tmp_path / "results.jsonl"
    shaped_gguf.write(shaped_gguf.SHAPES["tiny"], "q8_0", model)
    command = [sys.executable, SCRIPT, model, "--plimsoll", plimsoll.path, "--results", results]
    command += ["-p", 8, "-n", 4, "-r", 1, "--threads", 1, "--env", "slow:SPEED=100", "--env", "fast:SPEED=1000"]
    for name in ("slow", "fast", "broken"):
        program = tmp_path / name / "llama-bench"
        program.parent.mkdir()
        program.write_text(LLAMA_BENCH)
        program.chmod(0o755)
        command += ["--peer", f"{name}={program.parent}"]

    def compare():
        done = subprocess.run([str(word) for word in command], capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done.stdout, (tmp_path / "fast/llama-bench.calls").read_text()

    report, calls = compare()
    lines = [json.loads(line) for line in results.read_text().splitlines()]
    ours = {line["phase"]: line["value"] for line in lines if line.get("engine") == "plimsoll"}
    assert f"| 201 (fa, rtr) | 2001 (fa, rtr) | failed | {ours['prefill'] / 2001:.2f}× |" in report
    assert f"| 101 (fa) | 1001 (fa) | failed | {ours['decode'] / 1001:.2f}× |" in report
    assert "- broken, tiny: llama-bench gave no result" in report
    assert compare() == (report, calls)


def test_for_a_time_the_faster_peer_is_the_lower():
    about = {"test": "Start", "model": "m", "phase": "start", "depth": 0, "sequences": 1, "version": "1"}
    seconds = {"plimsoll": [1, 2, 4], "near": [2, 2, 2], "far": [9, 9, 9]}
    rows = [
        about | {"engine": engine, "round": index, "value": value}
        for engine, values in seconds.items()
        for index, value in enumerate(values)
    ]
    report = markdown({"processor": "any", "threads": 1, "environments": {}}, rows)
    assert "| m | 2.00 | 2.00 | 9.00 | 1.00× (0.50 to 2.00) |" in report
