"""The real server, on a model that says a given text under one of llama.cpp's published templates."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

import scripted_model
from servers import Server

LENGTH_FIELDS = {
    "/v1/responses": "max_output_tokens",
    "/v1/chat/completions": "max_tokens",
    "/v1/messages": "max_tokens",
}


@pytest.fixture(scope="session")
def published():
    """The source of a published template, by its name."""
    folder = os.environ.get("PLIMSOLL_TEMPLATES")
    if not folder:
        pytest.skip("NOT TESTED: set PLIMSOLL_TEMPLATES to llama.cpp's models/templates")
    return lambda name: (Path(folder) / f"{name}.jinja").read_text()


def prompt_length(server, path, body):
    short = {key: value for key, value in body.items() if key not in ("stream", "max_completion_tokens")}
    with server.open(path, short | {LENGTH_FIELDS[path]: 1}) as response:
        content = response.read()
    assert response.status == 200, content
    usage = json.loads(content)["usage"]
    return usage.get("prompt_tokens") or usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)


@pytest.fixture
def saying(plimsoll, tmp_path_factory):
    """Starts a server whose model answers this very request with `text`. It stops when the test ends."""
    with ExitStack() as servers:

        def start(template, text, path, body, *flags, context=8192):
            folder = tmp_path_factory.mktemp("scripted")
            flags = ("--threads", 1, "--ctx", context, *flags)
            scripted_model.write(folder, template, text, context=context)
            with Server(plimsoll.path, folder, *flags) as server:
                length = prompt_length(server, path, body)
            scripted_model.write(folder, template, text, length, context)
            return servers.enter_context(Server(plimsoll.path, folder, *flags))

        yield start
