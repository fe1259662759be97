"""In CI a test may skip only for one of these reasons. Any other skip means that something was not installed."""

import os

import pytest

ALLOWED = {
    # Nothing to compare with.
    "Jinja2 rejects every conversation": "text-to-speech templates, which are not for chats",
    "PLIMSOLL_VLLM_PYTHON": "vLLM takes 10 GB to install",
    # conda-forge's llama.cpp is older and smaller than the one that the rules follow.
    "has no ggml-rpc-server": "it is built without RPC",
    "built for a CPU too old to repack": "it is built for any x86-64",
    "this older llama.cpp": "its sizes differ for newer families",
    "this llama-quantize is older": "the same",
    # These differ between machines.
    "this CPU lacks": "an instruction set",
    "needs two CPUs": "a machine with one",
    "is in memory": "a temporary folder on tmpfs",
    "disk cannot be timed": "a file system without direct reads",
    "needs user namespaces": "a container that forbids them",
    "cannot be kept from writing": "root",
    "the hub": "real models cannot always be downloaded",
    "shared/data is absent": "other people's files, which a plain clone lacks",
}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and not any(reason in str(report.longrepr) for reason in ALLOWED):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[-1]}\nThis skip is not among those of tests/allowed_skips.py."
    return report
