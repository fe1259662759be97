"""Downloads and the hub's cache, against a mock hub. A downloaded model must score as its local copy does."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import pytest

import gguf_models
import shaped_gguf
import tiny_models
from mock_hub import Reply, checksum

REPO = "owner/name"
TOKEN = "hf_testOnlySecret"
TOKENS = ("--tokens", "1,2,3")
RUN = ("-p", "hi", "-n", 1)
CUT = 300_000


def read_folder(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    model = tiny_models.random_model("llama")
    tiny_models.save(model, folder / "single")
    tiny_models.save(model, folder / "sharded", max_shard_size="250KB")
    (folder / "split").mkdir()
    gguf_models.write_gguf(model, folder / "split/x-F32.gguf", tensors_per_file=12)
    shaped_gguf.write(shaped_gguf.SHAPES["tiny"], "q8_0", folder / "x.gguf")
    return folder


@pytest.fixture(scope="module")
def local_scores(plimsoll, models):
    paths = {"single": models / "single", "gguf": models / "x.gguf", "split": min((models / "split").iterdir())}
    return {name: plimsoll.json("score", path, *TOKENS)["logprobs"] for name, path in paths.items()}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hf/hub"


@pytest.fixture
def blobs(cache):
    return cache / "models--owner--name/blobs"


@pytest.fixture
def single(hub, models):
    """Publishes the safetensors model, and gives its files."""
    files = read_folder(models / "single")
    hub.repositories[REPO].commit(files)
    return files


@pytest.fixture
def gguf(hub, models):
    """Publishes the GGUF model in the repository and at /files/x.gguf, and gives its bytes."""
    data = hub.plain_files["x.gguf"] = (models / "x.gguf").read_bytes()
    hub.repositories[REPO].commit({"x-Q8_0.gguf": data})
    return data


@pytest.fixture
def score(plimsoll):
    return lambda model=REPO, **options: plimsoll.json("score", model, *TOKENS, **options)["logprobs"]


@pytest.fixture
def failure(plimsoll):
    """Runs `score`, which must fail, and gives the exit status, the code and the message."""

    def run(model=REPO, **options):
        done = plimsoll.run("score", model, *TOKENS, "--json", **options)
        assert TOKEN not in done.stdout + done.stderr
        error = json.loads(done.stdout)["error"]
        return done.returncode, error["code"], error["message"]

    return run


def snapshot_names(cache):
    folder = cache / "models--owner--name"
    snapshot = folder / "snapshots" / (folder / "refs/main").read_text()
    return {str(path.relative_to(snapshot)) for path in snapshot.rglob("*") if path.is_file()}


def client_download(hub, cache, name):
    return huggingface_hub.hf_hub_download(REPO, name, cache_dir=cache, endpoint=hub.url, token=False)


def is_download(request):
    """Of a whole weights file, as opposed to its header."""
    return request.at_storage and request.is_whole


def break_downloads(hub):
    """A download gets CUT bytes, and every try to resume it is turned away."""

    def tamper(request, reply):
        if is_download(request):
            reply.cut_after = CUT
        return Reply(503, {"Retry-After": 0}) if (request.range or "").startswith(f"bytes={CUT}-") else None

    hub.tamper = tamper


def mend(hub):
    hub.tamper = lambda request, reply: None
    hub.requests.clear()


# What is fetched


@pytest.mark.parametrize(
    ("model", "code"),
    [
        ("./x", "no_such_file"),
        ("/absent/x", "no_such_file"),
        ("a/x.gguf", "no_such_file"),
        ("ollama:../x", "bad_ollama_name"),
    ],
)
def test_refused_without_a_request(hub, failure, model, code):
    assert failure(model)[:2] == (2, code)
    assert not hub.requests


def test_a_local_path_wins(hub, gguf, models, score, local_scores, tmp_path, monkeypatch):
    shutil.copytree(models / "single", tmp_path / REPO)
    monkeypatch.chdir(tmp_path)
    assert score() == local_scores["single"]
    assert not hub.requests


@pytest.mark.parametrize("command", ["inspect", "plan"])
def test_headers_come_without_the_weights(plimsoll, hub, gguf, cache, command):
    plimsoll.json(command, REPO)
    assert hub.storage_bytes() < len(gguf) / 2
    assert not cache.exists()


def test_only_the_indexed_weights_are_fetched(hub, models, cache, score, local_scores):
    files = read_folder(models / "sharded")
    assert sum(name.endswith(".safetensors") for name in files) > 1
    others = [
        "consolidated.safetensors",
        "pytorch_model.bin",
        "onnx/model.onnx",
        "original/model.safetensors",
        "x.gguf",
    ]
    hub.repositories[REPO].commit(files | dict.fromkeys(others, b"other"))
    hub.page_size = 3
    assert score() == local_scores["single"]
    assert snapshot_names(cache) == set(files)


@pytest.mark.parametrize(
    "model", [f"{REPO}:f32", f"https://huggingface.co/{REPO}/blob/main/a%20b/x-F32-00002-of-00003.gguf"]
)
def test_a_split_quant_in_a_subfolder(hub, models, cache, score, local_scores, model):
    parts = {f"a b/{name}": data for name, data in read_folder(models / "split").items()}
    hub.repositories[REPO].commit(
        parts | dict.fromkeys(["mmproj-x-F32.gguf", "x-draft-F32.gguf", "x-Q4_K_M.gguf"], b"other")
    )
    assert score(model) == local_scores["split"]
    assert snapshot_names(cache) == set(parts)


def test_headers_of_safetensors_come_without_the_weights(plimsoll, hub, single, cache):
    plimsoll.json("inspect", REPO)
    assert hub.storage_bytes() < len(single["model.safetensors"]) / 2
    assert "model.safetensors" not in snapshot_names(cache)


def test_a_missing_part_stops_the_download_before_it_starts(hub, models, failure):
    hub.repositories[REPO].commit(dict(sorted(read_folder(models / "split").items())[:-1]))
    assert failure()[:2] == (4, "missing_shard")
    assert hub.storage_bytes() == 0


def test_an_unclear_quant_lists_the_choices(hub, failure):
    hub.repositories[REPO].commit({"x-Q4_K_M.gguf": b"m", "x-Q4_K_S.gguf": b"s"})
    status, code, message = failure(f"{REPO}:q4_k")
    assert (status, code) == (2, "no_such_quant")
    assert "Q4_K_M, Q4_K_S" in message


def test_pickle_weights_are_refused(hub, failure):
    hub.repositories[REPO].commit({"config.json": b"{}", "pytorch_model.bin": b"pickle"})
    assert failure()[:2] == (4, "no_weights")


# The cache


def test_the_client_finds_what_we_fetched(plimsoll, hub, single, cache, blobs):
    plimsoll.json("run", REPO, *RUN)
    hub.requests.clear()
    for name, data in single.items():
        path = client_download(hub, cache, name)
        assert os.readlink(path) == f"../../blobs/{checksum(name, data)}"
        assert (blobs / checksum(name, data)).read_bytes() == data
    assert not [request for request in hub.requests if request.method == "GET" and "/resolve/" in request.path]
    assert hub.storage_bytes() == 0
    absent = huggingface_hub.try_to_load_from_cache(REPO, "chat_template.jinja", cache_dir=cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    assert huggingface_hub.snapshot_download(REPO, cache_dir=cache, local_files_only=True)
    assert not huggingface_hub.scan_cache_dir(cache).warnings


def test_a_snapshot_from_the_client_needs_no_request(plimsoll, hub, single, cache):
    huggingface_hub.snapshot_download(REPO, cache_dir=cache, endpoint=hub.url, token=False)
    with pytest.raises(huggingface_hub.errors.EntryNotFoundError):
        client_download(hub, cache, "chat_template.jinja")
    hub.requests.clear()
    plimsoll.json("run", REPO, *RUN)
    assert not [request for request in hub.requests if "/tree/" not in request.path]
    if (cache / "models--owner--name/trees").exists():  # Only newer clients keep the listing.
        assert not hub.requests


def test_files_from_the_client_cost_one_listing_ever(plimsoll, hub, single, cache):
    for name in single:
        client_download(hub, cache, name)
    hub.requests.clear()
    for _ in range(2):
        plimsoll.json("run", REPO, *RUN)
    assert ["/tree/" in request.path for request in hub.requests] == [True]


def test_files_from_the_client_serve_when_the_hub_is_down(plimsoll, hub, single, cache):
    for name in single:
        client_download(hub, cache, name)
    hub.tamper = lambda request, reply: Reply(503)
    plimsoll.json("run", REPO, *RUN)
    assert not (cache / "models--owner--name/.no_exist").exists()


def test_a_gguf_from_the_client_is_used(hub, gguf, cache, score, local_scores):
    client_download(hub, cache, "x-Q8_0.gguf")
    hub.requests.clear()
    assert score(f"{REPO}:q8_0") == local_scores["gguf"]
    assert score(env={"HF_HUB_OFFLINE": 1}) == local_scores["gguf"]
    assert not hub.requests


def test_a_downloaded_model_needs_no_request_for_any_command(plimsoll, hub, single, score):
    score()
    hub.requests.clear()
    plimsoll.json("run", REPO, *RUN)
    assert not hub.requests


@pytest.mark.parametrize("still_served", [True, False])
def test_a_partial_snapshot_is_completed_at_its_commit(hub, single, cache, score, local_scores, still_served):
    repository = hub.repositories[REPO]
    old = repository.main
    client_download(hub, cache, "config.json")
    new = repository.commit(single | {"README.md": b"new"})
    if not still_served:
        del repository.commits[old]
    assert score() == local_scores["single"]
    assert (cache / "models--owner--name/refs/main").read_text() == (old if still_served else new)
    assert "model.safetensors" in snapshot_names(cache)


def test_a_quant_added_later_is_found(hub, gguf, score, local_scores):
    score()
    hub.repositories[REPO].commit({"x-Q8_0.gguf": gguf, "x-Q6_K.gguf": gguf + bytes(32)})
    assert score(f"{REPO}:q6_k") == local_scores["gguf"]
    assert score(f"{REPO}:q8_0", env={"HF_HUB_OFFLINE": 1}) == local_scores["gguf"]


def test_deleting_the_ref_updates_and_keeps_unchanged_weights(hub, single, cache, score):
    score()
    new = hub.repositories[REPO].commit(single | {"README.md": b"new"})
    ref = cache / "models--owner--name/refs/main"
    ref.unlink()
    hub.requests.clear()
    score()
    assert ref.read_text() == new
    assert hub.storage_bytes() == 0


def test_a_truncated_blob_is_fetched_again(gguf, blobs, score, local_scores):
    score()
    (blobs / checksum(".gguf", gguf)).write_bytes(gguf[:CUT])
    assert score() == local_scores["gguf"]


def test_offline_makes_no_request(hub, gguf, failure):
    for model in (REPO, f"{hub.storage_url}/files/x.gguf"):
        assert failure(model, env={"HF_HUB_OFFLINE": "true"})[:2] == (1, "offline")
    assert not hub.requests


@pytest.mark.parametrize(("variable", "below"), [("HF_HUB_CACHE", "."), ("XDG_CACHE_HOME", "huggingface/hub")])
def test_the_cache_follows_the_environment(gguf, score, tmp_path, variable, below):
    score(env={"HF_HOME": "", variable: tmp_path / "other", "HF_HUB_ETAG_TIMEOUT": 10**30})
    assert snapshot_names(tmp_path / "other" / below) == {"x-Q8_0.gguf"}


def test_two_processes_share_one_download(hub, gguf, score, local_scores):
    hub.tamper = lambda request, reply: setattr(reply, "piece_delay_s", 0.03 if is_download(request) else 0)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(score, [REPO, REPO])) == [local_scores["gguf"]] * 2
    assert sum(map(is_download, hub.requests)) == 1


# Broken downloads


@pytest.mark.parametrize("stall_s", [0, 60])
def test_a_dropped_or_stalled_download_resumes_by_itself(hub, gguf, score, local_scores, stall_s):
    def tamper(request, reply):
        if is_download(request):
            reply.cut_after, reply.stall_s = CUT, stall_s

    hub.tamper = tamper
    assert score(env={"HF_HUB_DOWNLOAD_TIMEOUT": 1}) == local_scores["gguf"]
    assert hub.requests[-1].range == f"bytes={CUT}-{len(gguf) - 1}"


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_the_next_run_resumes(hub, gguf, blobs, failure, score, local_scores, honours_ranges):
    break_downloads(hub)
    assert failure()[:2] == (1, "network_failed")
    assert read_folder(blobs) == {checksum(".gguf", gguf) + ".incomplete": gguf[:CUT]}
    mend(hub)
    hub.honours_ranges = honours_ranges
    assert score() == local_scores["gguf"]
    assert hub.requests[-1].range == f"bytes={CUT}-{len(gguf) - 1}"
    assert read_folder(blobs) == {checksum(".gguf", gguf): gguf}


@pytest.mark.parametrize("size", [CUT, 10_000_000])
def test_a_damaged_partial_file_is_replaced(gguf, blobs, score, size):
    blobs.mkdir(parents=True)
    (blobs / (checksum(".gguf", gguf) + ".incomplete")).write_bytes(bytes(size))
    score()
    assert read_folder(blobs) == {checksum(".gguf", gguf): gguf}


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_wrong_checksum_discards_the_file(hub, single, blobs, failure, name):
    def tamper(request, reply):
        if request.path.endswith(name) and reply.status == 206:
            reply.body = reply.body[:-1] + bytes([reply.body[-1] ^ 1])

    hub.tamper = tamper
    assert failure()[:2] == (1, "wrong_checksum")
    assert not list(blobs.glob(checksum(name, single[name]) + "*"))


def test_a_page_in_place_of_the_weights_is_refused(hub, gguf, failure):
    hub.tamper = lambda request, reply: Reply(body=b"<html>Sign in</html>") if request.at_storage else None
    assert failure()[:2] == (1, "bad_server_reply")


@pytest.mark.parametrize("status", [429, 500])
def test_a_busy_server_is_asked_again(hub, single, score, local_scores, status):
    def now_and_then(request, reply):
        return Reply(status, {"Retry-After": 0}) if len(hub.requests) % 4 == 1 else None

    hub.tamper = now_and_then
    assert score() == local_scores["single"]


def test_retries_are_bounded(hub, failure):
    hub.tamper = lambda request, reply: Reply(429, {"Retry-After": 0})
    status, code, message = failure()
    assert (status, code, len(hub.requests)) == (1, "network_failed", 5)
    assert "429" in message


def test_free_space_is_checked_first(hub, gguf, failure):
    huge = 2**55

    def tamper(request, reply):
        if "/tree/" in request.path:
            reply.body = reply.body.replace(b'"size": %d' % len(gguf), b'"size": %d' % huge)
        if reply.status == 206:
            reply.headers["Content-Range"] = reply.headers["Content-Range"].replace(f"/{len(gguf)}", f"/{huge}")

    hub.tamper = tamper
    assert failure()[:2] == (1, "disk_full")
    assert not any(map(is_download, hub.requests))


def test_a_write_that_fails_keeps_the_partial_file(gguf, blobs, failure, score, local_scores):
    file_size_limit = ("bash", "-c", 'trap "" XFSZ; ulimit -f 1024; exec "$@"', "bash")
    assert failure(launcher=file_size_limit)[:2] == (1, "disk_full")
    assert list(read_folder(blobs).values()) == [gguf[: 2**20]]
    assert score() == local_scores["gguf"]


# Access


@pytest.mark.parametrize("token", ["", TOKEN])
def test_a_missing_repository(hub, failure, token):
    status, code, message = failure(env={"HF_TOKEN": token})
    assert (status, code) == (2, "no_such_repository")
    assert REPO in message


@pytest.mark.parametrize("masks_checksums", [True, False])
@pytest.mark.parametrize("token", ["", TOKEN])
def test_a_gated_repository(hub, single, failure, token, masks_checksums):
    hub.repositories[REPO].token = "another"
    hub.repositories[REPO].masks_checksums = masks_checksums
    status, code, message = failure(env={"HF_TOKEN": token})
    assert (status, code) == (1, "gated_repository")
    assert f"{hub.url}/{REPO}" in message and "HF_TOKEN" in message


@pytest.mark.parametrize("from_file", [True, False])
def test_the_token_goes_to_the_hub_alone(hub, gguf, cache, score, from_file):
    hub.repositories[REPO].token = TOKEN
    if from_file:
        cache.parent.mkdir()
        (cache.parent / "token").write_text(TOKEN + "\r\n")
    for model in (REPO, f"{hub.storage_url}/files/x.gguf"):
        score(model, env={} if from_file else {"HF_TOKEN": TOKEN})
    seen = {(request.at_storage, request.authorization) for request in hub.requests}
    assert seen == {(False, f"Bearer {TOKEN}"), (True, None)}


def test_a_token_cannot_add_a_header(hub, gguf, failure):
    assert failure(env={"HF_TOKEN": f"{TOKEN}\r\nX-Other: 1"})[:2] == (2, "bad_token")
    assert not hub.requests


# Untrusted replies


@pytest.mark.parametrize("kind", ["file", "loop"])
def test_bad_redirects(hub, gguf, models, failure, kind):
    def tamper(request, reply):
        if reply.status == 302:
            reply.headers["Location"] = (models / "x.gguf").as_uri() if kind == "file" else request.path

    hub.tamper = tamper
    assert failure()[:2] == (1, "bad_redirect")


@pytest.mark.parametrize("field", ["commit", "checksum", "path"])
def test_names_from_the_server_cannot_leave_the_cache(hub, gguf, failure, tmp_path, field):
    honest = {"commit": hub.repositories[REPO].main, "checksum": checksum(".gguf", gguf), "path": "x-Q8_0.gguf"}

    def tamper(request, reply):
        if request.path.startswith("/api/"):
            reply.body = reply.body.replace(honest[field].encode(), b"../../../escaped-Q8_0.gguf")

    hub.tamper = tamper
    assert failure()[1] == ("no_weights" if field == "path" else "bad_server_reply")
    assert not list(tmp_path.iterdir())


def test_an_index_cannot_leave_the_snapshot(hub, single, failure):
    index = json.dumps({"weight_map": {"lm_head.weight": "../x.safetensors"}}).encode()
    files = {"config.json": single["config.json"], "model.safetensors.index.json": index, "../x.safetensors": b"x"}
    hub.repositories[REPO].commit(files)
    assert failure()[:2] == (4, "missing_shard")


@pytest.mark.parametrize("body", [b"<html>", b"{}", b'[{"type": "file", "path": "x.gguf", "size": -1}]'])
def test_a_malformed_listing(hub, gguf, failure, body):
    hub.tamper = lambda request, reply: Reply(body=body) if "/tree/" in request.path else None
    assert failure()[:2] == (1, "bad_server_reply")


def test_a_listing_without_end(hub, gguf, failure):
    hub.tamper = lambda request, reply: reply.headers.update(Link=f'<{request.path}>; rel="next"')
    assert failure()[:2] == (1, "bad_server_reply")


# Plain URLs


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_url_is_fetched_once(hub, gguf, cache, score, local_scores, honours_ranges):
    hub.honours_ranges = honours_ranges
    url = f"{hub.storage_url}/files/x.gguf"
    assert score(url) == local_scores["gguf"]
    assert [path.read_bytes() for path in cache.parent.glob("plimsoll/urls/*/x.gguf")] == [gguf]
    hub.requests.clear()
    assert score(url) == local_scores["gguf"]
    assert not hub.requests


def test_any_part_of_a_split_url_gives_the_same_model(hub, models, score, local_scores):
    hub.plain_files = read_folder(models / "split")
    for name in sorted(hub.plain_files, reverse=True):
        hub.requests.clear()
        assert score(f"{hub.storage_url}/files/{name}?key=1") == local_scores["split"]
        assert bool(hub.requests) == (name == max(hub.plain_files))


@pytest.mark.parametrize("changed", [True, False])
def test_a_url_resumes_only_the_same_version(hub, gguf, cache, failure, score, changed):
    url = f"{hub.storage_url}/files/x.gguf"
    break_downloads(hub)
    assert failure(url)[:2] == (1, "network_failed")
    mend(hub)
    if changed:
        hub.plain_files["x.gguf"] = gguf[: CUT - 34] + bytes(34) + gguf[CUT:]
    score(url)
    assert is_download(hub.requests[-1]) == changed
    kept = [path.read_bytes() for path in cache.parent.glob("plimsoll/urls/*/*") if path.suffix != ".lock"]
    assert kept == [hub.plain_files["x.gguf"]]


def test_a_missing_url_is_shown_without_its_secrets(hub, failure):
    assert failure(f"{hub.storage_url}/files/absent.gguf?key={TOKEN}")[:2] == (2, "no_such_file")
