"""What release 0.1.0 (17db243) showed and stored keeps working. Nothing in tests/released is ever written again."""

import contextlib
import dataclasses
import json
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

import interface
import scripted_model
import shaped_gguf
from installed import ROOT, output_of, require_library

pytest_plugins = ["homes"]

RELEASED = Path(__file__).parent / "released"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())
EXAMPLES = [line for line in (RELEASED / "examples.sh").read_text().splitlines() if not line.startswith("#")]
SCALAR = {"PLIMSOLL_ISA": "scalar"}


def assert_kept(kind, now, is_due=lambda name, names: True):
    lost = {}
    for group, names in INTERFACE[kind].items():
        kept = set(now.get(group, ()))
        released = names.split() if isinstance(names, str) else names
        lost[group] = [name for name in released if name not in kept and is_due(name, kept)]
    assert {group: names for group, names in lost.items() if names} == {}


def test_flags(plimsoll):
    assert_kept("flags", interface.flags(plimsoll.path))


def test_json_keys(plimsoll, tmp_path):
    def is_due(path, paths):
        """Some lists are empty on some machines, and some figures are not known."""
        parent = path.rstrip(".[]").rpartition(".")[0]
        is_item = path.rstrip(".").endswith("[]")
        return not is_item and (f"{parent}." in paths or not parent) and not path.endswith(".")

    now = interface.json_keys(plimsoll.path, tmp_path)
    assert_kept("json", now, is_due)


def test_the_librarys_symbols(build_dir):
    require_library(build_dir)
    assert_kept("symbols", {"libplimsoll.so": interface.symbols(build_dir / "libplimsoll.so")})


def test_the_headers_declarations():
    assert_kept("headers", interface.declared_names(ROOT))
    output_of("cc", "-std=c11", "-fsyntax-only", "-Werror", f"-I{ROOT}/include", RELEASED / "c_abi.c")


def test_pythons_names(build_dir, tmp_path):
    require_library(build_dir)
    assert_kept("python", {"plimsoll": interface.python_names_of(build_dir, ROOT, tmp_path)})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shape = dataclasses.replace(shaped_gguf.SHAPES["tiny"], layers=1)
    shaped_gguf.write(shape, "q4_k_m", folder / "model.gguf")
    shutil.copy(folder / "model.gguf", folder / "small.gguf")
    (folder / "config.json").write_text(json.dumps(shaped_gguf.SHAPES["qwen3-4b"].config()))
    (folder / "model").mkdir()
    scripted_model.write(folder / "model", interface.TEMPLATE, context=256)
    (folder / "mine.jinja").write_text(interface.TEMPLATE)
    (folder / "notes.txt").write_text("A note.\n")
    (folder / "chat.json").write_text(json.dumps({"messages": interface.QUESTION, "add_generation_prompt": True}))
    return folder


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_of_the_docs(plimsoll, hub, files, example):
    for name in ("unsloth/Qwen3-8B-GGUF", "Qwen/Qwen3-4B-GGUF"):
        hub.repositories[name].commit({"model-Q4_K_M.gguf": (files / "model.gguf").read_bytes()})
    env = os.environ | {"PATH": f"{plimsoll.path.parent}:{os.environ['PATH']}"}
    command = ["bash", "-o", "pipefail", "-c", example]
    done = subprocess.run(command, cwd=files, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()


@pytest.fixture
def tiny(tmp_path):
    shaped_gguf.write(shaped_gguf.SHAPES["tiny"], "q8_0", tmp_path / "tiny.gguf")
    return tmp_path / "tiny.gguf"


@pytest.fixture
def released_home(home, other_home, tiny):
    """The release's files, under the names that it would have given them on this machine."""
    other_home.json("run", tiny, "--tokens", 1, "-n", 1, "--threads", 1, env=SCALAR)
    shutil.copytree(RELEASED / "home", home.folder)
    [stored] = (home.folder / "calibration-v1").iterdir()
    [own] = other_home.folder.glob("calibration-v*/*-scalar-1threads.json")
    stored.rename(stored.with_name(own.name))
    with contextlib.closing(sqlite3.connect(home.file)) as database, database:
        database.execute("UPDATE notes SET machine = ?", [other_home.runs()[0]["machine"]])
    return home


def test_a_calibration(released_home, tiny):
    [file] = (released_home.folder / "calibration-v1").iterdir()
    stored = json.loads(file.read_text())
    # Rates that a machine clearly beats are measured again, so these are made faster than any machine.
    rates = {name: 1e4 * rate for name, rate in stored["rates"].items()}
    file.write_text(json.dumps(stored | {"rates": rates}))
    plan = released_home.json("plan", tiny, "--threads", 1, env=SCALAR | {"PLIMSOLL_HISTORY": "off"})
    assert rates.items() <= json.loads(file.read_text())["rates"].items()
    assert plan["predicted"]["decode_tps"]["value"] > 1e6, (
        "the release predicted 271 tokens/s from the rates as they were"
    )


def test_tuned_settings(released_home, tiny):
    plan = released_home.json("plan", tiny, "--threads", 2, env=SCALAR)
    tuned = [note["detail"] for note in plan["explanation"] if note["code"] == "tuned"]
    assert tuned == ["as `tune` found: matrix shapes with other kernels 3"]


def test_a_history(released_home):
    stored = released_home.sql("SELECT id, machine, decode_tps FROM runs ORDER BY time")
    assert len(stored) >= 2
    assert [(run["id"], run["machine"], run["decode_tps"]) for run in released_home.runs()] == stored


def test_a_quantized_cache_is_listed_and_removed(released_home, hub):
    [listed] = released_home.json("list")["models"]
    assert (listed["store"], listed["bytes"]) == ("quantized", 57344)
    assert released_home.json("rm", listed["name"])["freed_bytes"] == 57344
    assert released_home.json("list")["models"] == []
