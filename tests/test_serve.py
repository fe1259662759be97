"""`serve` with stand-ins for other engines. test_llama_cpp_launch.py starts the real llama-server."""

import json
import shlex

import pytest

import tiny_models
from engines import HOST, bare_machine, header_of, plan_of, stand_in, value_of  # noqa: F401

ON_CPU = ("--engine", "llama.cpp", "--device", "cpu", *HOST)
FLAGS = ["--model FILE", "--ctx-size N", "--flash-attn [on|off|auto]"]
WITH_KEY = [*FLAGS, "--api-key KEY (env: LLAMA_API_KEY)"]
REPORTS_KEY = """
import os
print("key", os.environ.get("LLAMA_API_KEY"), os.environ.get("VLLM_API_KEY"))
sys.exit(7)
"""


@pytest.fixture
def model(tmp_path):
    return header_of(tmp_path, "llama-3.2-1b")


def test_it_becomes_the_planned_server_on_loopback(plimsoll, model, tmp_path):
    record = stand_in(tmp_path / "bin", "llama-server", WITH_KEY, REPORTS_KEY)
    done = plimsoll.run("serve", model, *ON_CPU, "--json")
    assert done.returncode == 7
    expected = [*plan_of(plimsoll, model, *ON_CPU)["command"], "--host", "127.0.0.1", "--port", "8080"]
    assert json.loads(record.read_text()) == json.loads(done.stdout)["command"] == expected
    assert "key None None" in done.stderr and "anyone" not in done.stderr


def test_the_key_is_in_no_command_line_or_output(plimsoll, model, tmp_path):
    record = stand_in(tmp_path / "bin", "llama-server", WITH_KEY, REPORTS_KEY)
    done = plimsoll.run("serve", model, *ON_CPU, "--api-key", "s3cret", "--json")
    assert "key s3cret None" in done.stderr
    assert (done.stderr + done.stdout + record.read_text()).count("s3cret") == 1


def test_an_engine_that_would_ignore_the_key_is_not_started(plimsoll, model, tmp_path):
    record = stand_in(tmp_path / "bin", "llama-server", FLAGS)
    done = plimsoll.run("serve", model, *ON_CPU, "--api-key", "s3cret")
    assert done.returncode == 2 and "ignore the key" in done.stderr and not record.exists()


def test_vllm_gets_one_host_and_an_open_port_is_a_warning(plimsoll, tmp_path):
    folder = tiny_models.write_random_model(tmp_path / "model", "llama")
    record = stand_in(tmp_path / "bin", "vllm", body=REPORTS_KEY)
    flags = ("--engine", "vllm", "--device", "4090", "--host", "0.0.0.0", "--port", 9000)
    assert "anyone who can reach" in plimsoll.run("serve", folder, *flags).stderr
    command = json.loads(record.read_text())
    assert command[1] == "serve" and command.count("--host") == 1
    assert (value_of(command, "--host"), value_of(command, "--port")) == ("0.0.0.0", "9000")
    assert "key None k" in plimsoll.run("serve", folder, *flags, "--api-key", "k").stderr


@pytest.mark.parametrize(
    ("host", "is_open"), [("127.0.0.2", False), ("::1", False), ("LocalHost", False), ("127.example", True)]
)
def test_only_a_loopback_address_is_spared_the_warning(plimsoll, model, tmp_path, host, is_open):
    stand_in(tmp_path / "bin", "llama-server", WITH_KEY, REPORTS_KEY)
    assert ("anyone who can reach" in plimsoll.run("serve", model, *ON_CPU, "--host", host).stderr) == is_open


def test_it_replays_a_saved_plan(plimsoll, model, tmp_path):
    plan = plan_of(plimsoll, model, "--device", "4090", *HOST, "--ctx", 2048, "--parallel", 3)
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    done = plimsoll.run("serve", model, "--plan", tmp_path / "plan.json", "--port", 81, "--emit")
    assert shlex.split(done.stdout) == [*plan["command"], "--host", "127.0.0.1", "--port", "81"]


@pytest.mark.parametrize(
    ("flags", "status", "named"),
    [
        (("--emit",), 2, "--engine llama.cpp"),
        ((*ON_CPU, "--queue", 3), 2, "own server"),
        (("--allow-origin", "*"), 2, "--allow-origin"),
        ((*ON_CPU, "--memory", "100M"), 3, "--memory"),
        ((*ON_CPU, "--host=--model"), 2, "--host"),
        ((*ON_CPU, "--port", 65536), 2, "--port"),
        ((*ON_CPU, "--api-key", "one,two"), 2, "--api-key"),
        ((*ON_CPU, "--api-key", ""), 2, "--api-key"),
        ((*ON_CPU, "--api-key", "k", "--emit"), 2, "LLAMA_API_KEY"),
    ],
)
def test_refusals_start_nothing(plimsoll, model, tmp_path, flags, status, named):
    record = stand_in(tmp_path / "bin", "llama-server", WITH_KEY)
    done = plimsoll.run("serve", model, *flags)
    assert done.returncode == status and named in done.stderr and not record.exists()
