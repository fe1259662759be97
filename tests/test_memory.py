"""The plan is a contract: the process never holds more than peak_bytes, and holds nearly that with its context full.

The kernel's high-water mark comes from wait4, through GNU time. A child's mark starts from its parent's size, so
Python cannot be the parent.
"""

import dataclasses
import functools
import json
import shutil

import pytest

import shaped_gguf
import tiny_models
from checks import MIB, assert_contract, assert_run_keeps_contract, filling, listed

# 270 MB in Q4_K_M. A second copy of any large tensor, and not only of the whole, would exceed the slack.
LARGE = shaped_gguf.Shape("llama", 6, 2048, 32, 8, 64, 8192, 32000, tied=True)
# Cheap to compute, but with 64 KiB of cache a token and the tokenizer and logits of a large vocabulary.
CACHE_HEAVY = shaped_gguf.Shape("qwen3", 8, 256, 16, 16, 128, 512, 151936, tied=True)
FILES = {
    "tiny": (shaped_gguf.SHAPES["tiny"], "q4_k_m"),
    "tiny-f32": (shaped_gguf.SHAPES["tiny"], "f32"),
    "cache-heavy": (CACHE_HEAVY, "q4_0"),
    "large": (LARGE, "q4_k_m"),
    "large-untied": (dataclasses.replace(LARGE, layers=3, tied=False), "q8_0"),
}


@pytest.fixture(scope="module")
def shaped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shaped")

    @functools.cache
    def write(name):
        shaped_gguf.write(*FILES[name], folder / f"{name}.gguf")
        return folder / f"{name}.gguf"

    yield write
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("name", "context"),
    [("tiny", 4096), ("tiny-f32", 1024), ("cache-heavy", 1024), ("large", 576), ("large-untied", 128)],
)
def test_context_filled_by_prefill(observe, shaped, name, context):
    assert_run_keeps_contract(*observe("run", shaped(name), *filling(context)))


@pytest.mark.parametrize(("name", "context"), [("tiny", 2048), ("cache-heavy", 512), ("large", 64)])
def test_context_filled_by_decode(observe, shaped, name, context):
    assert_run_keeps_contract(*observe("run", shaped(name), *filling(context, generated=context - 4)))


def test_f32_cache(observe, shaped):
    assert_run_keeps_contract(*observe("run", shaped("cache-heavy"), *filling(512), "--kv", "f32"))


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_real_model(observe, request, name):
    assert_run_keeps_contract(*observe("run", request.getfixturevalue(name), *filling(640)))


def test_chat_template_and_tokenizer_are_inside_the_peak(observe, smollm2):
    result, observed = observe("run", smollm2, "--ctx", 256, "-p", "Why do ships float? " * 40, "-n", 8)
    assert_contract(result["plan"], observed)


def test_repacked_weights_are_held_once(observe, shaped):
    _, observed = observe("run", shaped("large"), *filling(32), "--weights", "stored")
    assert observed < 1.05 * shaped("large").stat().st_size + 48 * MIB


@pytest.mark.parametrize("name", ["tiny", "large"])
def test_first_use_probes_inside_the_peak(observe, shaped, tmp_path, name):
    cold, warm = (observe("run", shaped(name), *filling(64), env={"PLIMSOLL_HOME": tmp_path / "new"}) for _ in range(2))
    assert_run_keeps_contract(*cold)
    assert_run_keeps_contract(*warm)


@pytest.mark.parametrize("threads", [1, 32])
def test_thread_count(observe, shaped, threads):
    result, observed = observe("run", shaped("tiny"), *filling(1024), "--threads", threads)
    assert result["plan"]["threads"] == threads
    assert_run_keeps_contract(result, observed)


def test_bench(observe, shaped):
    result, observed = observe("bench", shaped("cache-heavy"), "--ctx", 512, "-d", 256, "-p", 256, "-n", 16, "-r", 2)
    assert_contract(result["plan"], observed)


def test_score_slices_its_logits(observe, plimsoll, shaped, tmp_path):
    """These logits come to 311 MB."""
    model, logits = shaped("cache-heavy"), tmp_path / "logits.npy"
    tokens = listed(tiny_models.random_tokens(512))
    result, observed = observe("score", model, "--ctx", 512, "--tokens", tokens, "--logits", logits)
    written = logits.stat().st_size
    logits.unlink()
    assert observed < written
    assert_contract(result.get("plan") or plimsoll.json("plan", model, "--ctx", 512), observed)


@pytest.mark.parametrize("flags", [(), ("--kv", "f32"), ("--threads", 3)], ids=["defaults", "kv", "threads"])
@pytest.mark.parametrize("name", ["tiny", "cache-heavy"])
def test_plan_states_the_peak_that_run_does(plimsoll, shaped, name, flags):
    flags += ("--memory", "1G")  # The default budget moves with the free memory.
    planned = plimsoll.json("plan", shaped(name), "--ctx", 1024, *flags)
    ran = plimsoll.json("run", shaped(name), "--ctx", 1024, *flags, "--tokens", "1,2,3", "-n", 1)
    assert ran["plan"]["memory"] == planned["memory"]


def smallest_peak(plimsoll, *args):
    """The planner may meet a tight budget with smaller batches, so ask for one byte less until it no longer can."""
    peak = plimsoll.json("plan", *args)["memory"]["peak_bytes"]
    for _ in range(32):
        done = plimsoll.run("plan", *args, "--memory", peak - 1, "--json")
        plan = json.loads(done.stdout)
        assert (done.returncode, plan["fits"]) in [(0, True), (3, False)], done.stderr
        if not plan["fits"]:
            return peak
        assert plan["memory"]["peak_bytes"] < peak
        peak = plan["memory"]["peak_bytes"]
    pytest.fail("every budget fits")


@pytest.mark.parametrize("name", ["tiny", "large"])
def test_budget_is_exact_to_the_byte(observe, plimsoll, shaped, tmp_path, name):
    fixed = (shaped(name), "--weights", "stored", "--kv", "f16", "--threads", 2, "--mode", "resident")
    budget = smallest_peak(plimsoll, *fixed, "--ctx", 128)

    first_use = {"PLIMSOLL_HOME": tmp_path / "new"}
    result, observed = observe("run", *fixed, *filling(128), "--memory", budget, env=first_use)
    assert result["plan"]["budget_bytes"] == result["plan"]["memory"]["peak_bytes"] == budget
    assert_run_keeps_contract(result, observed)

    refused = plimsoll.run("run", *fixed, *filling(128), "--memory", budget - 1)
    assert (refused.returncode, refused.stdout) == (3, "")
