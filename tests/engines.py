"""What the tests of other engines share: models of a given shape, and stand-ins for the engines' programs."""

import json
import sys

import pytest

import described_gguf
import shaped_gguf
import shapes

MIB, GIB = 1 << 20, 1 << 30
PARTS = ("weights_bytes", "kv_cache_bytes", "state_bytes", "snapshot_bytes", "scratch_bytes", "runtime_bytes")
# A stated bandwidth spares each plan the measuring of this machine's.
HOST = ("--memory", "64G", "--host-bandwidth", 80)
LOST_TIMINGS = "llama.cpp ended without logging its timings"

STAND_IN = """#!{python} -S
import json, sys, time
if sys.argv[1:] == ["--help"]:
    sys.exit(print({help!r}))
json.dump(sys.argv, open({record!r}, "w"))
{body}
"""


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    """No GPU, no device file and no installed engine, whatever this machine has."""
    for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "")
    monkeypatch.delenv("PLIMSOLL_DEVICES", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def config_of(folder, shape, **changes):
    path = folder / f"{shape}.json"
    path.write_text(json.dumps(shaped_gguf.SHAPES[shape].config() | changes))
    return path


def header_of(folder, shape, quant="q4_k_m"):
    """A sparse GGUF file with no tokenizer."""
    path = folder / f"{shape}-{quant}.gguf"
    layout = shapes.describe(shaped_gguf.SHAPES[shape].config())
    described_gguf.write_header(path, layout, quant)
    return path


def plan_of(plimsoll, model, *flags):
    """Checks what holds for every plan, whether or not it fits."""
    done = plimsoll.run("plan", model, *flags, "--json")
    assert done.returncode in (0, 3), done.stderr
    plan = json.loads(done.stdout)
    assert plan["fits"] == (done.returncode == 0) == bool(plan["command"])
    devices = plan["memory"]["devices"]
    for part in (*PARTS, "peak_bytes"):
        assert plan["memory"][part] == sum(device[part] for device in devices)
    for device in devices:
        assert device["peak_bytes"] == sum(device[part] for part in PARTS)
        assert not plan["fits"] or device["peak_bytes"] <= device["budget_bytes"]
        placed = sum(part["bytes"] for part in plan["placement"] if part["device"] == device["name"])
        assert placed == device["weights_bytes"]
    return plan


def run_on_llama_cpp(plimsoll, *arguments, env):
    """The result and the log. llama.cpp can exit before its logging thread has written the log's last lines, and
    Plimsoll then warns with LOST_TIMINGS and reports no speed."""
    done = plimsoll.run("run", *arguments, "--json", env=env)
    assert done.returncode == 0, done.stderr[-3000:]
    result = json.loads(done.stdout)
    assert (result["measured"]["decode_tps"] is None) == (LOST_TIMINGS in done.stderr), done.stderr[-3000:]
    return result, done.stderr


def value_of(command, flag):
    return command[command.index(flag) + 1]


def stand_in(folder, name, flags=(), body=""):
    """A program whose --help has the lines `flags`. Returns the file in which it records another call's argv."""
    folder.mkdir(exist_ok=True)
    program, record = folder / name, folder / f"{name}.argv"
    program.write_text(STAND_IN.format(python=sys.executable, help="\n".join(flags), record=str(record), body=body))
    program.chmod(0o755)
    return record
