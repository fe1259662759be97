"""`run --engine llama.cpp` with the real program, from the folder that PLIMSOLL_LLAMA_CPP_BIN names.

`pytest -s` prints each plan beside what llama.cpp logged and took. PLIMSOLL_FULL_BATCHES=1 gives every family a
prompt that touches all of its scratch, which takes a minute more.
"""

import contextlib
import dataclasses
import json
import os
import re
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

import shaped_gguf
import shapes
from engines import LOST_TIMINGS, MIB, bare_machine, plan_of, run_on_llama_cpp  # noqa: F401

VERBOSE = {"LLAMA_ARG_LOG_VERBOSITY": "4", "LLAMA_LOG_VERBOSITY": "4"}  # Today's name, and the one before.
MACHINE = ("--memory", "4G", "--host-bandwidth", 20, "--threads", 2)
GREEDY = ("--raw", "-n", 4, "--temp", 0, "--ignore-eos")
PROMPT = "x" * 600  # A token for each byte, so more than one batch.
LOGGED_PRECISION = 0.01 * MIB
SMALL = shaped_gguf.Shape("llama", 6, 512, 8, 2, 64, 1024, 8192)
SHAPES = {
    "untied": (SMALL, "q8_0"),
    "tied": (dataclasses.replace(SMALL, tied=True), "q4_k_m"),
    "tied and repacked": (dataclasses.replace(SMALL, tied=True), "q4_k"),
    "experts": (dataclasses.replace(SMALL, model_type="qwen3_moe", ffn=256, experts=16, experts_used=2), "q4_0"),
}
# Real families, cut to so many layers and narrowed. Their heads and states are the real ones.
NARROW = {
    "vocab_size": 4096,
    "vocab_size_per_layer_input": 4096,
    "hidden_size": 1024,
    "intermediate_size": 1024,
    "moe_intermediate_size": 256,
    "num_experts": 16,
    "num_local_experts": 16,
    "n_routed_experts": 16,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
}
FAMILIES = {
    "google--gemma-3-1b-it": 6,
    "Qwen--Qwen3-Next-80B-A3B-Instruct": 4,
    "nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B": 6,
    "LiquidAI--LFM2.5-1.2B-Thinking": 3,
    "deepseek-ai--DeepSeek-R1": 2,
    "openai--gpt-oss-20b": 2,
    "microsoft--Phi-3-mini-4k-instruct": 1,
    "google--gemma-4-E2B-it": 10,
}


def program(*names):
    folder = os.environ.get("PLIMSOLL_LLAMA_CPP_BIN")
    if not folder:
        pytest.skip("NOT TESTED: a launch of llama.cpp; set PLIMSOLL_LLAMA_CPP_BIN to the folder of its programs")
    found = [path for name in names if (path := Path(folder) / name).is_file()]
    return found[0] if found else pytest.skip(f"NOT TESTED: {folder} has no {names[0]}")


def model_of(folder, name):
    shape, quant = SHAPES[name]
    shaped_gguf.write(shape, quant, folder / "model.gguf")
    return folder / "model.gguf"


def narrowed(folder, shared_data, name):
    config = json.loads((shared_data / f"models/configs/{name}.json").read_text())
    config = shapes.with_layers(config, FAMILIES[name])
    config |= {key: value for key, value in NARROW.items() if config.get(key)}
    shaped_gguf.write_layout(shapes.describe(config), "q4_0", folder / "model.gguf", header_only=True)
    return folder / "model.gguf"


def launch(plimsoll, model, *flags, prompt=PROMPT):
    """The result, and llama.cpp's log."""
    engine = ("--engine-binary", program("llama-completion"))
    return run_on_llama_cpp(plimsoll, model, "-p", prompt, *engine, *MACHINE, *GREEDY, *flags, env=VERBOSE)


def check_buffers(device, log, owner="CPU"):
    """Weights, cache and state are within 1% of the buffers that the log gives to `owner`."""
    for part, kind in (("weights_bytes", "model"), ("kv_cache_bytes", "KV"), ("state_bytes", "RS")):
        sizes = re.findall(rf"{re.escape(owner)}\S* +{kind} buffer size = +([\d.]+) MiB", log)
        logged = sum(map(float, sizes)) * MIB
        print(f"{device['name']}: {part} {device[part] / MIB:.2f} MiB planned, {logged / MIB:.2f} logged")
        assert device[part] == pytest.approx(logged, rel=0.01, abs=LOGGED_PRECISION)


def check_peak(device, peak_bytes):
    print(f"{device['name']}: peak {device['peak_bytes'] / MIB:.0f} MiB planned, {peak_bytes / MIB:.0f} measured")
    assert device["weights_bytes"] < peak_bytes <= device["peak_bytes"]


def check_on_cpu(result, log):
    (host,) = result["plan"]["memory"]["devices"]
    check_buffers(host, log)
    check_peak(host, result["measured"]["peak_rss_bytes"])
    assert result["stop_reason"] == (None if LOST_TIMINGS in log else "length")
    assert LOST_TIMINGS in log or result["measured"]["prefill_tps"] > 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(argv, port, log_path):
    with log_path.open("w") as log, subprocess.Popen(argv, stdout=log, stderr=log, env=os.environ | VERBOSE) as server:
        try:
            wait_for(server, lambda: socket.create_connection(("127.0.0.1", port)).close())
            yield server
        finally:
            server.kill()


def wait_for(server, attempt):
    deadline = time.monotonic() + 120
    while True:
        try:
            return attempt()
        except OSError:
            assert server.poll() is None, "the server ended"
            assert time.monotonic() < deadline, "the server never answered"
            time.sleep(0.05)


def peak_of(process):
    return int(re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("untied", ("--ctx", 3000, "--parallel", 2)),
        ("untied", ("--ctx", 8192, "--flash-attn", "off")),
        ("tied", ("--kv", "q8_0")),
        ("tied and repacked", ("--kv", "q4_0")),
        ("experts", ()),
    ],
)
def test_on_the_cpu(plimsoll, tmp_path, name, flags):
    program("llama-completion")
    result, log = launch(plimsoll, model_of(tmp_path, name), *flags)
    if "repacked" in name and not re.search("(AVX2|DOTPROD) = 1", log):
        pytest.skip("NOT TESTED: a repacked head, since this llama.cpp was built for a CPU too old to repack")
    check_on_cpu(result, log)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_kind_of_layer_on_the_cpu(plimsoll, tmp_path, shared_data, name):
    program("llama-completion")
    prompt = PROMPT if os.environ.get("PLIMSOLL_FULL_BATCHES") else "x" * 8
    result, log = launch(plimsoll, narrowed(tmp_path, shared_data, name), "--ctx", 4096, prompt=prompt)
    if "gemma-4" in name and "--load-mode" not in result["plan"]["command"]:
        pytest.skip("NOT TESTED: Gemma 4's weights, since this older llama.cpp holds its embedding twice")
    check_on_cpu(result, log)


@pytest.mark.parametrize(("name", "flags"), [("tied", ()), ("experts", ("--n-cpu-moe", 2, "--gpu-layers", 6))])
def test_over_two_rpc_servers(plimsoll, tmp_path, name, flags):
    rpc_server = program("ggml-rpc-server", "rpc-server")
    model = model_of(tmp_path, name)
    with contextlib.ExitStack() as stack:
        servers = {}
        for _ in range(2):
            port = free_port()
            argv = [rpc_server, "--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
            servers[f"127.0.0.1:{port}"] = stack.enter_context(serving(argv, port, tmp_path / f"{port}.log"))
        hosts = ",".join(f"{endpoint}=200M" for endpoint in servers)
        result, log = launch(plimsoll, model, "--rpc", hosts, *flags)
        *remotes, host = result["plan"]["memory"]["devices"]
        for remote, (endpoint, server) in zip(remotes, servers.items(), strict=True):
            assert remote["weights_bytes"] > 0
            check_buffers(remote, log, f"[{endpoint}]")
            check_peak(remote, peak_of(server))
    check_buffers(host, log)
    check_peak(host, result["measured"]["peak_rss_bytes"])
    assert result["text"] or LOST_TIMINGS in log


def test_serve_starts_the_server_within_its_plan(plimsoll, tmp_path):
    flags = ("--engine-binary", program("llama-server"), *MACHINE, "--ctx", 1024, "--parallel", 2)
    flags = (model_of(tmp_path, "untied"), *flags, "--prompt-cache", "4M")
    plan = plan_of(plimsoll, *flags)
    port = free_port()

    def ask(path, body=None, key="right"):
        data = json.dumps(body).encode() if body else None
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.addheaders = [("Authorization", f"Bearer {key}")]
        with direct.open(f"http://127.0.0.1:{port}/{path}", data) as response:
            return json.load(response)

    command = [plimsoll.path, "serve", *flags, "--engine", "llama.cpp", "--port", port, "--api-key", "right"]
    with serving([str(word) for word in command], port, tmp_path / "log") as server:
        wait_for(server, lambda: ask("health"))
        with pytest.raises(urllib.error.HTTPError, match="401"):
            ask("slots", key="wrong")
        assert [slot["n_ctx"] for slot in ask("slots")] == [1024, 1024]
        for letter in "abcd":
            assert ask("completion", {"prompt": letter * 600, "n_predict": 0})["tokens_evaluated"] == 600
        check_peak(plan["memory"]["devices"][0], peak_of(server))
    check_buffers(plan["memory"]["devices"][0], (tmp_path / "log").read_text(errors="replace"))
