"""`--plan FILE`: a saved plan is replayed on the same model, within a budget that still holds."""

import dataclasses
import json
from pathlib import Path

import pytest

import shaped_gguf

DOES_NOT_FIT, USAGE = 3, 2
# Saved by release 0.1.0, for the `model` fixture. Every later release must replay it: never write it again.
SAVED_V1 = Path(__file__).parent / "saved_plans/v1.json"
SHAPE = shaped_gguf.Shape("llama", 4, 256, 4, 2, 64, 512, 512)
CHOICES = ("context", "parallel", "threads", "kv", "chunk", "snapshots", "budget_bytes")
COMMANDS = ["plan", "run --tokens 1,2 -n 1", "bench -p 4 -n 1 -r 1", "score --tokens 1,2"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "model.gguf"
    shaped_gguf.write(SHAPE, "q4_k_m", path)
    return path


@pytest.fixture(scope="module")
def saved(plimsoll, model):
    return plimsoll.json("plan", model, "--memory", "40M", "--parallel", 2, "--kv", "f32", "--threads", 1)


@pytest.fixture
def replay(plimsoll, model, tmp_path):
    """The exit status, and the plan or the error."""

    def run(content, *flags, words="plan", on=model):
        file = tmp_path / "saved.json"
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        command, *own_flags = words.split()
        done = plimsoll.run(command, on, *own_flags, "--plan", file, *flags, "--json")
        document = json.loads(done.stdout)
        return done.returncode, document.get("error") or document.get("plan") or document

    return run


def choices(plan):
    return {name: plan[name] for name in CHOICES}


@pytest.mark.parametrize("words", COMMANDS)
def test_every_command_replays_the_choices(replay, saved, words):
    status, plan = replay(saved | {"chunk": 48}, words=words)
    assert (status, choices(plan)) == (0, choices(saved) | {"chunk": 48})


def test_a_run_has_the_saved_memory_and_its_own_json_replays(plimsoll, replay, saved, model):
    assert replay(saved, words=COMMANDS[1])[1]["memory"] == saved["memory"]
    ran = plimsoll.json("run", model, "--tokens", 1, "-n", 1, "--ctx", 300, "--memory", "50M")
    assert choices(replay(ran)[1]) == choices(ran["plan"])


def test_a_plan_of_the_first_release(replay):
    status, plan = replay(SAVED_V1.read_bytes(), words=COMMANDS[1])
    assert (status, list(choices(plan).values())) == (0, [1024, 2, 1, "f32", 256, 2, 128 << 20])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-8"])
def test_the_way_it_was_saved_does_not_matter(replay, saved, encoding):
    rewritten = json.dumps(saved | {"context": float(saved["context"]), "later": 1}, indent=4, sort_keys=True)
    assert replay(rewritten.replace("\n", "\r\n").encode(encoding)) == replay(saved)


def test_the_model_is_known_by_its_headers_and_not_its_name(replay, saved, model, tmp_path):
    (tmp_path / "moved.gguf").write_bytes(model.read_bytes())
    assert replay(saved, on=tmp_path / "moved.gguf")[0] == 0
    for shape, quant in ((SHAPE, "q8_0"), (dataclasses.replace(SHAPE, ffn=256), "q4_k_m")):
        shaped_gguf.write(shape, quant, tmp_path / "other.gguf", header_only=True)
        for words in COMMANDS[:2]:
            status, error = replay(saved, on=tmp_path / "other.gguf", words=words)
            assert (status, error["code"]) == (USAGE, "other_model") and str(model) in error["message"]


def test_a_folders_config_counts_by_its_values(plimsoll, replay, smollm2, tmp_path):
    folder = tmp_path / "copy"
    folder.mkdir()
    (folder / "model.safetensors").symlink_to((smollm2 / "model.safetensors").resolve())
    config = json.loads((smollm2 / "config.json").read_text())
    planned = plimsoll.json("plan", smollm2, "--memory", "1G")
    for change, status in (({"rope_theta": float(config["rope_theta"])}, 0), ({"rope_theta": 5}, USAGE)):
        (folder / "config.json").write_text(json.dumps(dict(reversed((config | change).items()))), "utf-8-sig")
        assert replay(planned, on=folder)[0] == status


@pytest.mark.parametrize("words", COMMANDS[:2])
def test_the_budget_must_still_hold(replay, saved, words):
    peak = saved["memory"]["peak_bytes"]
    assert [replay(saved, "--memory", size, words=words)[0] for size in (peak, peak - 1)] == [0, DOES_NOT_FIT]

    from_a_larger_machine = saved | {"budget_bytes": 1 << 60, "context": 1 << 24, "parallel": 1024}
    status, plan = replay(from_a_larger_machine, words=words)
    assert (status, plan["context"]) == (DOES_NOT_FIT, 1 << 24)
    assert "no longer holds" in plan["explanation"][-1]["detail"]


def test_a_prompt_beyond_the_saved_context(replay, saved):
    status, error = replay(saved | {"context": 1}, words=COMMANDS[1])
    assert (status, error["code"]) == (DOES_NOT_FIT, "context_length_exceeded")


@pytest.mark.parametrize("flags", ["--ctx 77", "--parallel 1", "--kv f16", "--threads 2"])
def test_a_conflicting_flag(replay, saved, flags):
    for words in COMMANDS[:2]:
        status, error = replay(saved, *flags.split(), words=words)
        assert (status, error["code"]) == (USAGE, "plan_conflict")


def test_another_engine_conflicts_too(replay, saved):
    assert replay(saved, "--engine", "llama.cpp")[1]["code"] == "plan_conflict"


def test_flags_that_agree(replay, saved):
    assert replay(saved, "--ctx", saved["context"], "--parallel", 2, "--kv", "f32", "--weights", "q4_k")[0] == 0


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"schema_version": 2, "context": "another form"}, "newer_plan"),
        ({"engine": "vllm"}, "bad_plan"),
        ({"estimated": True}, "estimated_plan"),
        ({"plans": []}, "bad_plan"),
        *(({"context": value}, "bad_plan") for value in (0, -1, 1.5, 1 << 40, "8k", None, float("nan"))),
        *(({name: 1 << 20}, "bad_plan") for name in ("chunk", "snapshots", "threads", "parallel", "model", "kv")),
    ],
    ids=str,
)
def test_what_cannot_be_replayed(replay, saved, change, code):
    status, error = replay(saved | change)
    assert (status, error["code"]) == (USAGE, code)


@pytest.mark.parametrize("content", [b"", b"[]", b"7", b'{"plan": 1}', b'{"schema_version": 1, "eng', b"GGUF\x03\0"])
def test_a_file_that_is_no_plan(replay, content):
    status, error = replay(content)
    assert (status, error["code"]) == (USAGE, "bad_plan") and "saved.json" in error["message"]
