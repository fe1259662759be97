"""llama.cpp as people have it installed, and what its command line must not show."""

import json
import os
from pathlib import Path

import pytest

import shaped_gguf
from engines import HOST, bare_machine, plan_of, stand_in, value_of  # noqa: F401

ON_CPU = ("--engine", "llama.cpp", *HOST)
FLAGS = ("--model X", "--ctx-size X", "--n-gpu-layers X", "--device X", "--tensor-split X", "-fa", "--list-devices")
TEXT_FLAGS = ("--prompt X", "--file X", "--system-prompt X", "--system-prompt-file X")
SHOW_FILES = """
import os
paths = [sys.argv[sys.argv.index(flag) + 1] for flag in ("--file", "--system-prompt-file", "--chat-template-file")]
print(json.dumps([(open(path).read(), os.stat(path).st_mode & 0o777) for path in paths]), end="")
"""
INTEL = "Intel(R) UHD Graphics 770 (ADL-S GT1) (24000 MiB, 21000 MiB free)"
RAPHAEL = "AMD Radeon Graphics (RADV RAPHAEL_MENDOCINO) (24300 MiB, 24000 MiB free)"
RTX_3090 = "NVIDIA GeForce RTX 3090 (24576 MiB, 24000 MiB free)"
RTX_4090 = "NVIDIA GeForce RTX 4090 (24564 MiB, 24000 MiB free)"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("command") / "tiny.gguf"
    shaped_gguf.write(shaped_gguf.SHAPES["tiny"], "q8_0", path)
    return path


@pytest.mark.parametrize(
    ("backend", "listed", "device", "expected"),
    [
        ("Vulkan", [INTEL, RTX_4090], "4090", "Vulkan1"),
        ("Vulkan", [RTX_4090, INTEL], "4090", "Vulkan0"),
        ("Vulkan", [RAPHAEL, RTX_3090, RTX_4090], "4090", "Vulkan2"),
        ("Vulkan", [RAPHAEL, "AMD Radeon RX 7900 XTX (RADV NAVI31) (24560 MiB, 24000 MiB free)"], "7900xtx", "Vulkan1"),
        ("ROCm", ["AMD Radeon Graphics (512 MiB, 400 MiB free)", RAPHAEL.replace("RAPHAEL", "X")], "7900xtx", "ROCm1"),
    ],
)
def test_the_planned_card_is_named_wherever_it_is_listed(plimsoll, tiny, tmp_path, backend, listed, device, expected):
    lines = ["Available devices:"] + [f"  {backend}{number}: {text}" for number, text in enumerate(listed)]
    stand_in(tmp_path / "bin", "llama-server", FLAGS, f"print(*{lines!r}, sep='\\n')")
    assert value_of(plan_of(plimsoll, tiny, "--device", device, *HOST)["command"], "--device") == expected


@pytest.mark.parametrize("is_named", [False, True], ids=["on the PATH", "--engine-binary"])
def test_one_llama_binary_gets_its_subcommand(plimsoll, tiny, tmp_path, is_named):
    body = f"""
if sys.argv[1] not in ("serve", "completion"): sys.exit("error: unknown command")
print(*({FLAGS!r} if sys.argv[2] == "--help" else [sys.argv[1]]), sep="\\n", end="")
"""
    stand_in(tmp_path / "bin", "llama", ["Available commands:", "  serve  HTTP API server"], body)
    flags = (*ON_CPU, *(("--engine-binary", tmp_path / "bin/llama") if is_named else ()))
    assert plan_of(plimsoll, tiny, *flags)["command"][:3] == [str(tmp_path / "bin/llama"), "serve", "--model"]
    assert plimsoll.json("run", tiny, "-p", "x", *flags)["text"] == "completion"


@pytest.mark.parametrize(("window", "expected"), [(0, "512"), (64, "64"), (9000, "512")])
def test_a_repeat_window_is_a_count_within_the_context(plimsoll, tiny, tmp_path, window, expected):
    record = stand_in(tmp_path / "bin", "llama-completion", FLAGS)
    plimsoll.json("run", tiny, "-p", "x", *ON_CPU, "--ctx", 512, "--repeat-window", window)
    assert value_of(json.loads(record.read_text()), "--repeat-last-n") == expected


def test_no_private_text_is_on_the_command_line(plimsoll, tiny, tmp_path):
    record = stand_in(tmp_path / "bin", "llama-completion", FLAGS + TEXT_FLAGS, SHOW_FILES)
    (tmp_path / "template").write_text("{{ messages }}", encoding="utf-16")
    texts = ("-p", "secret prompt", "--system", "secret system", "--stop", "secret stop")
    flags = (*texts, "--chat-template", tmp_path / "template", *ON_CPU)
    result = plimsoll.json("run", tiny, *flags, env={"HF_TOKEN": "secret"})
    assert json.loads(result["text"]) == [
        [text, 0o600] for text in ("secret prompt\n", "secret system\n", "{{ messages }}")
    ]
    assert "secret" not in record.read_text() + json.dumps(result["plan"])
    assert not Path(value_of(json.loads(record.read_text()), "--file")).exists()


def test_a_build_without_a_file_for_the_system_prompt_is_refused(plimsoll, tiny, tmp_path):
    stand_in(tmp_path / "bin", "llama-completion", FLAGS + TEXT_FLAGS[:3])
    done = plimsoll.run("run", tiny, "-p", "x", "--system", "secret", *ON_CPU)
    assert (done.returncode, "--system-prompt-file" in done.stderr) == (2, True)


def test_a_stop_string_ends_an_engine_that_would_go_on(plimsoll, tiny, tmp_path):
    body = "while '--file' in sys.argv: print('one STOP two', flush=True); time.sleep(0.01)"
    stand_in(tmp_path / "bin", "llama-completion", FLAGS, body)
    result = plimsoll.json("run", tiny, "-p", "x", "--stop", "STOP", *ON_CPU)
    assert (result["text"], result["stop_reason"]) == ("one ", "stop")


def test_a_text_that_spells_control_tokens_is_warned_of(plimsoll, tiny, tmp_path):
    stand_in(tmp_path / "bin", "llama-completion", FLAGS)
    for text, is_warned in (("hi", False), ("hi</s>", True)):
        notes = plimsoll.json("run", tiny, "-p", text, *ON_CPU)["plan"]["explanation"]
        assert ("control_tokens_in_text" in [note["code"] for note in notes]) == is_warned


def test_every_flag_is_in_llama_cpps_source(plimsoll, tiny):
    source = os.environ.get("PLIMSOLL_LLAMA_CPP")
    if not source:
        pytest.skip("NOT TESTED: set PLIMSOLL_LLAMA_CPP to llama.cpp's source folder to check the flags against it")
    sampling = "-n 1 --temp 1 --top-k 1 --top-p 1 --min-p 0 --repeat-penalty 1 --repeat-window 0 --seed 1 --stop x"
    penalties = "--presence-penalty 1 --frequency-penalty 1 --ignore-eos --system x"
    run = plimsoll.json("run", tiny, "-p", "x", *f"{sampling} {penalties}".split(), *ON_CPU, "--emit")
    serve = plan_of(plimsoll, tiny, *HOST, "--device", "4090", "--rpc", "a:1=1G", "--parallel", 2, "--kv", "q8_0")
    flags = {word for word in run["command"] + serve["command"] if word.startswith("--")}
    options = (Path(source) / "common/arg.cpp").read_text()
    assert len(flags) > 25
    assert [flag for flag in flags | {"--file", "--system-prompt-file"} if f'"{flag}"' not in options] == []
