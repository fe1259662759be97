"""What one client can learn of another's prompts, and of the machine that serves them."""

import contextlib
import http.client
import json

import pytest

import scripted_model
from served_models import CHAT, CONFIGS, TEMPLATE, chat
from servers import Server, send

SECRET = "x" * 100 + " My PIN is 4821."
WRONG = "y" * 100 + " My PIN is 1234."
NAMES = [
    {"cache_salt": "a"},
    {"user": "a"},
    {"safety_identifier": "a"},
    {"prompt_cache_key": "a"},
    {"metadata": {"user_id": "a"}},
    {"cache_salt": 'a","b'},
    {"cache_salt": "a", "user": "b"},
    {},
]


def cached(server, text, headers=None, address="127.0.0.1", **fields):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60, source_address=(address, 0))
    with contextlib.closing(connection):
        usage = json.load(send(connection, CHAT, chat(text, max_tokens=1, **fields), headers))["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_cache_is_shared_only_within_a_name_and_an_address(plimsoll, served, kind):
    with Server(plimsoll.path, *served[kind], "--ctx", 512, "--parallel", len(NAMES) + 1) as server:
        for names in [*NAMES, {"address": "127.0.0.2"}]:
            assert cached(server, SECRET, **names) == 0
        for names in [*NAMES, {"address": "127.0.0.2"}]:
            assert cached(server, SECRET, **names) >= len(SECRET)
        assert cached(server, SECRET, {"X-Forwarded-For": "127.0.0.1"}, "127.0.0.3") == 0
        assert [cached(server, SECRET, cache_prompt=False) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("by", ["flags", "environment"])
def test_each_key_has_its_own_cache_at_any_address(plimsoll, served, by):
    flags = ("--api-key", "ann", "--api-key", "bob") if by == "flags" else ()
    env = {} if flags else {"PLIMSOLL_API_KEY": "ann,bob"}
    ann, bob = {"Authorization": "Bearer ann"}, {"x-api-key": "bob"}
    with Server(plimsoll.path, *served["plain"], "--ctx", 512, *flags, env=env) as server:

        def counters():
            with server.open("/metrics", headers=bob) as response:
                lines = [line.split() for line in response.read().decode().splitlines()]
            return [float(line[1]) for line in lines if line[0].startswith(("plimsoll_prompt", "plimsoll_passes"))]

        def traces(guess, user):
            cached(server, SECRET, ann, user=user)
            before = counters()
            assert cached(server, guess, bob, user=user) == 0
            return [now - then for now, then in zip(counters(), before, strict=True)]

        assert traces(SECRET, "1") == traces(WRONG, "2")
        assert cached(server, SECRET, {"x-api-key": "ann"}, "127.0.0.2", user="2") >= len(SECRET)
        with server.open("/v1/models", headers={"x-api-key": "ann,bob"}) as response:
            assert response.status == 401


@pytest.mark.parametrize("is_relative", [False, True])
def test_clients_see_no_local_path(plimsoll, tmp_path, monkeypatch, is_relative):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "private folder"
    (folder / "tiny").mkdir(parents=True)
    scripted_model.write(folder / "tiny", TEMPLATE, context=256)
    given = folder.relative_to(tmp_path) if is_relative else folder
    (folder / "plan.json").write_text(json.dumps(plimsoll.json("plan", given / "tiny", "--ctx", 256, "--threads", 1)))
    cache = {"PLIMSOLL_HOME": str(folder / "home"), "XDG_CACHE_HOME": str(folder / "cache")}
    for flags in (("--ctx", 256, "--weights", "q8_0", "--weights-cache", "on"), ("--plan", given / "plan.json")):
        with Server(plimsoll.path, given / "tiny", *flags, env=cache) as server:
            seen = ""
            for path, body in [("/v1/models", None), ("/v1/models/x", None), ("/v1/plan", None), (CHAT, chat("a"))]:
                with server.open(path, body) as response:
                    seen += response.read().decode()
            assert server.json("/v1/plan")["model"]["name"] == "tiny"
        assert "folder" not in seen and tmp_path.name not in seen
