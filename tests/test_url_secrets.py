"""A URL's password and query reach its server, and nothing else."""

import base64
import json

import pytest

import shaped_gguf
from mock_hub import Reply
from servers import Server

PASSWORD, KEY = "s3cretPassword", "s3cretKey"
BASIC = "Basic " + base64.b64encode(f"bob:{PASSWORD}".encode()).decode()
RUN = ("--tokens", "1,2,3", "-n", 2)
LLAMA_CPP = ("--engine", "llama.cpp", "--device", "4090", "--ctx", 256, "--host-bandwidth", 50)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "t.gguf"
    shaped_gguf.write(shaped_gguf.Shape("llama", 1, 256, 4, 2, 64, 256, 512), "q8_0", path)
    return path.read_bytes()


@pytest.fixture
def bare(hub, weights):
    """Of a file that is served only to a request with both secrets."""
    hub.plain_files["t.gguf"] = weights
    hub.tamper = lambda request, reply: None if request.authorization == BASIC and KEY in request.path else Reply(401)
    return f"{hub.storage_url}/files/t.gguf"


def with_password(url):
    return url.replace("//", f"//bob:{PASSWORD}@")


@pytest.fixture
def url(bare):
    return f"{with_password(bare)}?token={KEY}"


def test_no_output_and_no_file_holds_them(plimsoll, plimsoll_home, url, bare, tmp_path):
    commands = [
        ("plan", url, "--json"),
        ("plan", url, "--emit"),
        ("plan", url, url.replace("?", "?other=1&")),
        ("plan", url, *LLAMA_CPP, "--emit"),
        ("inspect", url, "--json"),
        ("pull", url),
        ("run", url, *RUN, "--draft", url, "--json"),
        ("profile", url, *RUN, "--html", tmp_path / "profile.html"),
        ("list", "--json"),
        ("runs", "list", "--json"),
    ]
    for command in commands:
        done = plimsoll.run(*command)
        assert done.returncode == 0 and "s3cret" not in done.stdout + done.stderr, (command, done.stderr)
    assert plimsoll.json("plan", url)["model"]["name"] == bare
    for path in [*tmp_path.rglob("*"), *plimsoll_home.rglob("*")]:
        assert "s3cret" not in path.name and not (path.is_file() and b"s3cret" in path.read_bytes()), path


def test_clients_do_not_see_them(plimsoll, url):
    with Server(plimsoll.path, url, "--ctx", 128, "--threads", 1) as server:
        for path in ("/v1/models", "/v1/plan"):
            with server.open(path) as response:
                text = response.read().decode()
            assert "t.gguf" in text and "s3cret" not in text


@pytest.mark.parametrize(
    "shape",
    [
        "http://bob:{password}@{host}",
        "http://bob:{password}@{host}/files/absent.gguf?token={key}",
        "http://bob:s3cret/{password}@{host}/files/t.gguf",
        "http://bob:s3cret#{password}@{host}/files/t.gguf",
        "http://bob:s3cret?{password}@{host}/files/t.gguf",
        "http://{key}@{host}/files/absent.gguf",
        "ftp://bob:{password}@{host}/t.gguf",
        "bob:{password}@{host}/t.gguf?token={key}",
    ],
)
def test_no_error_holds_them(plimsoll, hub, shape):
    url = shape.format(password=PASSWORD, key=KEY, host=hub.storage_url.removeprefix("http://"))
    for command in [("pull", url), ("rm", url), ("pull", "model", url)]:
        done = plimsoll.run(*command, "--json")
        assert done.returncode != 0 and "s3cret" not in done.stdout + done.stderr, done.stderr


def test_urls_that_differ_only_in_their_query_stay_apart(plimsoll, hub, weights, tmp_path):
    shaped_gguf.write(shaped_gguf.SHAPES["tiny"], "q8_0", tmp_path / "larger.gguf", header_only=True)
    files = {"1": weights, "2": (tmp_path / "larger.gguf").read_bytes()}
    hub.tamper = lambda request, reply: hub.content(request, files[request.path[-1]], {})
    plans = plimsoll.json("plan", *(f"{hub.storage_url}/get?id={key}" for key in files))["plans"]
    assert len({plan["model"]["parameters"] for plan in plans}) == 2


@pytest.mark.parametrize(
    "target", ["/files/t.gguf", "{first}/files/t.gguf", "{other}/files/t.gguf", "{other_host}/files/t.gguf"]
)
def test_the_password_follows_a_redirect_only_within_its_origin(plimsoll, hub, weights, target):
    location = target.format(first=hub.storage_url, other=hub.url, other_host=hub.url.removeprefix("http:"))

    def tamper(request, reply):
        return Reply(302, {"Location": location}) if "moved" in request.path else hub.content(request, weights, {})

    hub.tamper = tamper
    plimsoll.json("pull", with_password(f"{hub.storage_url}/moved.gguf"))
    assert any(not request.at_storage for request in hub.requests) == ("other" in target)
    assert all(request.authorization == (BASIC if request.at_storage else None) for request in hub.requests)


def test_a_saved_plan_that_holds_them_replays_without_showing_them(plimsoll, url, tmp_path):
    plan = plimsoll.json("plan", url, "--draft", url, "--ctx", 128)
    plan["model"]["name"] = plan["draft"] = url
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    for words, status in [(("run", url, *RUN, "--draft", url), 0), (("run", url, *RUN), 2), (("plan",), 2)]:
        done = plimsoll.run(*words, "--plan", tmp_path / "plan.json", "--json")
        assert done.returncode == status and "s3cret" not in done.stdout + done.stderr, done.stderr
