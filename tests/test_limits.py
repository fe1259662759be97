"""What a user can make large, and what the system limits: a command stays within its plan, or is refused beforehand."""

import json
import os
import re
import subprocess
import urllib.request

import gguf
import numpy as np
import pytest

import shaped_gguf
from checks import MIB, filling

ANSWER = ("--tokens", "1,2,3", "-n", 2, "--ctx", 256, "--ignore-eos")
LABELS = {str(number): f"LABEL_{number:08}" for number in range(200_000)}
CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "vocab_size": 256,
    "max_position_embeddings": 1 << 17,
    "tie_word_embeddings": True,
}
MATRICES = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
TENSORS = (
    {"model.embed_tokens.weight": (256, 64), "model.norm.weight": (64,)}
    | {f"model.layers.0.{name}.weight": (64, 64) for name in MATRICES}
    | {f"model.layers.0.{name}_layernorm.weight": (64,) for name in ("input", "post_attention")}
)


def write_folder(folder, file="", members=None):
    """A model with a shard for each tensor. `members` are added to `file`, or for "header" to a shard's metadata."""
    from safetensors.numpy import save_file

    folder.mkdir()
    shards = {name: f"model-{index + 1:05}-of-{len(TENSORS):05}.safetensors" for index, name in enumerate(TENSORS)}
    for name, shape in TENSORS.items():
        metadata = members if file == "header" and name == "model.norm.weight" else None
        save_file({name: np.full(shape, 0.01, np.float32)}, folder / shards[name], metadata)
    documents = {
        "config.json": CONFIG,
        "generation_config.json": {},
        "tokenizer_config.json": {"chat_template": "{{ messages[0].content }}"},
        "model.safetensors.index.json": {"weight_map": shards},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document | (members if name == file else {})))
    return folder


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("limits") / "tiny.gguf"
    shaped_gguf.write(shaped_gguf.SHAPES["tiny"], "q8_0", path)
    return path


def assert_within_plan(result, observed):
    planned = result["plan"]["memory"]["peak_bytes"]
    assert observed <= planned, f"planned {planned / MIB:.1f} MiB, observed {observed / MIB:.1f} MiB"


LARGE_FILES = {
    "labels": ("config.json", lambda: {"id2label": LABELS}),
    "one string": ("config.json", lambda: {"notes": "x" * 9_000_000}),
    "empty lists": ("config.json", lambda: {"layers_to_skip": [[]] * 500_000}),
    "generation": ("generation_config.json", lambda: {"notes": LABELS}),
    "tokenizer": ("tokenizer_config.json", lambda: {"notes": LABELS}),
    "index": ("model.safetensors.index.json", lambda: {"metadata": {"notes": "x" * 12_000_000}}),
    "header": ("header", lambda: {"notes": "x" * 12_000_000}),
}


@pytest.mark.parametrize("case", LARGE_FILES)
def test_large_settings_are_within_the_plan(observe, plimsoll, tmp_path, case):
    file, members = LARGE_FILES[case]
    model = write_folder(tmp_path / "model", file, members())
    assert_within_plan(*observe("run", model, *ANSWER))

    report = tmp_path / "peak"
    done = plimsoll.run("run", model, *ANSWER, "--memory", "32M", launcher=("time", "-qf%M", f"-o{report}"))
    assert done.returncode == 3, done.stderr
    assert "--memory" in done.stderr
    assert int(report.read_text()) * 1024 <= 32 * MIB


def test_a_drafters_large_config_is_within_the_plan(observe, tmp_path):
    drafter = write_folder(tmp_path / "drafter", "config.json", {"id2label": LABELS})
    assert_within_plan(*observe("run", write_folder(tmp_path / "model"), *ANSWER, "--draft", drafter))


def test_many_gguf_keys_are_within_the_plan(observe, tmp_path, monkeypatch):
    write_header = gguf.GGUFWriter.write_header_to_file

    def with_more_keys(writer, *args, **options):
        for number in range(16_000):
            writer.add_string(f"{number:01000}", "x" * 250)
        write_header(writer, *args, **options)

    monkeypatch.setattr(gguf.GGUFWriter, "write_header_to_file", with_more_keys)
    shaped_gguf.write(shaped_gguf.SHAPES["tiny"], "q8_0", tmp_path / "keys.gguf")
    assert (tmp_path / "keys.gguf").stat().st_size > 20_000_000
    assert_within_plan(*observe("run", tmp_path / "keys.gguf", *ANSWER))


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ([word for letter in "abcdefghijklmnopqrst" for word in ("--stop", letter * 80_000)], {}),
        ([f"--stop=s{number}" for number in range(40_000)], {}),
        ([], {f"FILLER_{number}": "x" * 100_000 for number in range(18)}),
    ],
    ids=["long stops", "many stops", "environment"],
)
def test_a_long_command_line_is_within_the_plan(observe, tiny, flags, env):
    assert_within_plan(*observe("run", tiny, *ANSWER, *flags, env=env))


def test_a_padded_saved_plan_is_within_the_plan(observe, plimsoll, tiny, tmp_path):
    saved = plimsoll.json("plan", tiny, "--ctx", 256, "--memory", "1G") | {"notes": [[]] * 200_000}
    (tmp_path / "plan.json").write_text(json.dumps(saved))
    assert_within_plan(*observe("run", tiny, *ANSWER, "--plan", tmp_path / "plan.json"))


def least_limit(fits, low, high, step):
    assert fits(high)
    assert not fits(low)
    while high - low > step:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(middle) else (middle, high)
    return high


def planner_under(plimsoll, option, *args):
    def fits(limit):
        done = plimsoll.run("plan", *args, launcher=("prlimit", f"--{option}={limit}"))
        assert done.returncode in (0, 3), done.stderr
        return done.returncode == 0

    return fits


@pytest.mark.parametrize(("option", "flag"), [("as", "ulimit -v"), ("data", "ulimit -d")])
@pytest.mark.parametrize("flags", [("--threads", 1), ("--threads", 48), ("--mode", "streamed")], ids=str)
def test_what_fits_under_a_limit_on_mappings_runs(plimsoll, tiny, option, flag, flags):
    flags = (tiny, "--memory", "4G", "--kv", "f32", "--ctx", 32768, *flags)
    limit = least_limit(planner_under(plimsoll, option, *flags), 80 * MIB, 400 * MIB, MIB)
    answer = ("--tokens", "1,2,3", "-n", 2)
    plan = plimsoll.json("run", *flags, *answer, launcher=("prlimit", f"--{option}={limit + MIB}"))["plan"]
    assert plan["memory"]["peak_bytes"] <= plan["budget_bytes"] < limit

    done = plimsoll.run("run", *flags, *answer, "--json", launcher=("prlimit", f"--{option}={limit - 3 * MIB}"))
    assert (done.returncode, json.loads(done.stdout)["fits"]) == (3, False)
    assert re.search(rf"raise the limit of .*\({flag}\)", done.stderr)


def test_the_default_budget_is_within_a_limit_on_address_space(plimsoll, tiny):
    plan = plimsoll.json("run", tiny, *filling(256), launcher=("prlimit", f"--as={400_000 * 1024}"))["plan"]
    assert plan["budget_bytes"] < 400_000 * 1024
    assert any("ulimit -v" in note["detail"] for note in plan["explanation"])


def test_what_fits_under_a_limit_on_files_runs(plimsoll, tmp_path):
    model = write_folder(tmp_path / "model")
    limit = least_limit(planner_under(plimsoll, "nofile", model), 2 * len(TENSORS) + 6, 200, 1)
    plimsoll.json("run", model, *ANSWER, launcher=("prlimit", f"--nofile={limit}"))
    done = plimsoll.run("run", model, *ANSWER, launcher=("prlimit", f"--nofile={limit - 1}"))
    assert (done.returncode, "ulimit -n" in done.stderr) == (3, True)
    plimsoll.json("run", model, *ANSWER, launcher=("prlimit", "--nofile=8:200"))  # Only the soft limit is low.


def test_a_small_stack_is_raised_or_refused(plimsoll, tiny):
    plimsoll.json("run", tiny, *ANSWER, launcher=("prlimit", f"--stack={64 << 10}:{512 << 10}"))
    done = plimsoll.run("run", tiny, *ANSWER, launcher=("prlimit", f"--stack={256 << 10}"))
    assert (done.returncode, "ulimit -s" in done.stderr) == (3, True)


def test_a_server_that_fits_under_a_limit_on_address_space_answers(plimsoll, tiny):
    def start(limit):
        command = ("prlimit", f"--as={limit}", plimsoll.path, "serve", tiny, "--port", 0, "--ctx", 4096)
        flags = ("--memory", "4G", "--threads", 8, "--mode", "resident")
        return subprocess.Popen([*map(str, command + flags)], stderr=subprocess.PIPE, text=True)

    def answers(limit):
        with start(limit) as server:
            try:
                lines = []
                for line in server.stderr:
                    lines.append(line)
                    if line.startswith("listening on "):
                        body = json.dumps({"prompt": "ab " * 300, "max_tokens": 2, "ignore_eos": True}).encode()
                        url = line.split()[-1] + "/v1/completions"
                        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
                        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                            assert json.load(reply)["usage"]["completion_tokens"] > 0
                        return True
                assert (server.wait(), "ulimit -v" in lines[-1]) == (3, True), lines
                return False
            finally:
                server.terminate()

    least_limit(answers, 90 * MIB, 600 * MIB, 2 * MIB)


def test_probes_beside_busy_programs_are_not_kept(plimsoll, tiny, tmp_path):
    """All on one CPU, so that the probes have under half of it however many this machine has."""
    pinned = ("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))))
    loops = [subprocess.Popen([*pinned, "sh", "-c", "while :; do :; done"]) for _ in range(4)]
    try:
        env = {"PLIMSOLL_HOME": tmp_path, "PLIMSOLL_PROBES": ""}
        plan = plimsoll.json("run", tiny, *ANSWER, env=env, launcher=pinned)["plan"]
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()
    (file,) = tmp_path.glob("calibration-v1/*.json")
    assert "machine_busy" in [note["code"] for note in plan["explanation"]]
    assert json.loads(file.read_text())["under_load"]
