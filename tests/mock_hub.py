"""A Hugging Face hub on loopback: the API, `resolve`, and a second server that stands for its storage."""

import functools
import hashlib
import json
import os
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

PIECE = 64 * 1024


@functools.lru_cache(16)
def git_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def in_lfs(name):
    return name.endswith((".safetensors", ".gguf", ".bin", ".onnx"))


@functools.lru_cache(16)
def checksum(name, data):
    return hashlib.sha256(data).hexdigest() if in_lfs(name) else git_id(data)


@dataclass
class Repository:
    commits: dict = field(default_factory=dict)  # Commit id to {name: bytes}.
    main: str = ""
    token: str | None = None  # Makes it gated.
    masks_checksums: bool = True  # From those who have not passed the gate.

    def commit(self, files):
        self.main = hashlib.sha1(repr((self.main, sorted(files))).encode()).hexdigest()
        self.commits[self.main] = files
        return self.main


@dataclass
class Request:
    method: str
    path: str
    at_storage: bool
    authorization: str | None
    range: str | None
    sent_bytes: int = 0
    is_whole: bool = False  # It asks for all of a file.
    arrived_s: float = field(default_factory=time.monotonic)


@dataclass
class Reply:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_after: int | None = None  # Hangs up after this many bytes of the body...
    stall_s: float = 0  # ...and this long a silence.
    piece_delay_s: float = 0


def json_reply(value, headers=None):
    return Reply(200, {"Content-Type": "application/json"} | (headers or {}), json.dumps(value).encode())


def refusal(status, code, headers=None):
    return Reply(status, {"X-Error-Code": code} | (headers or {}), b'{"error": "refused"}')


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        hub = self.server.hub
        at_storage = self.server is hub.storage_server
        request = Request(self.command, self.path, at_storage, self.headers["Authorization"], self.headers["Range"])
        hub.requests.append(request)
        reply = hub.answer(request)
        reply = hub.tamper(request, reply) or reply
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.send_body(request, reply)

    do_HEAD = do_GET

    def send_body(self, request, reply):
        body = reply.body[: reply.cut_after]
        for start in range(0, len(body), PIECE):
            request.sent_bytes += len(body[start : start + PIECE])
            self.wfile.write(body[start : start + PIECE])
            time.sleep(reply.piece_delay_s)
        if reply.cut_after is not None:
            time.sleep(reply.stall_s)
            self.close_connection = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # A client may hang up once it has what it wants.
            self.close_connection = True

    def log_message(self, *_):
        pass


class MockHub:
    """Set `tamper(request, reply)` to change a reply in place, or to return another."""

    def __init__(self):
        self.repositories = defaultdict(Repository)
        self.plain_files = {}  # Served by the storage at /files/NAME.
        self.requests = []
        self.page_size = 1000
        self.honours_ranges = True
        self.tamper = lambda request, reply: None
        self.api_server, self.url = self.start()
        self.storage_server, self.storage_url = self.start()

    def start(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server, f"http://127.0.0.1:{server.server_port}"

    def stop(self):
        for server in (self.api_server, self.storage_server):
            server.shutdown()
            server.server_close()

    def storage_bytes(self):
        return sum(request.sent_bytes for request in self.requests if request.at_storage)

    def answer(self, request):
        address = urlsplit(request.path)
        path = unquote(address.path)
        if request.at_storage:
            return self.answer_storage(request, path)
        api = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?/?", path)
        file = re.fullmatch(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", path)
        if not (api or file):
            return Reply(404)
        name, action, revision = (api or file).groups()[:3]
        if name not in self.repositories:
            return refusal(404 if request.authorization else 401, "RepoNotFound")
        repository = self.repositories[name]
        commit = repository.main if revision in ("main", None) else revision
        if commit not in repository.commits:
            return refusal(404, "RevisionNotFound")
        files = repository.commits[commit]
        admitted = repository.token is None or request.authorization == f"Bearer {repository.token}"
        if action == "tree":
            return self.tree_page(files, address, masked=not admitted and repository.masks_checksums)
        if api:
            return json_reply({"id": name, "sha": commit, "siblings": [{"rfilename": path} for path in files]})
        if not admitted:
            return refusal(403 if request.authorization else 401, "GatedRepo")
        return self.resolve(request, name, commit, file[4])

    def tree_page(self, files, address, masked):
        folders = {name.rpartition("/")[0] for name in files} - {""}
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": folder} for folder in sorted(folders)]
        for name, data in sorted(files.items()):
            entries.append({"type": "file", "oid": git_id(data), "size": len(data), "path": name})
            if in_lfs(name):
                lfs = {"oid": "*" * 64 if masked else checksum(name, data), "size": len(data), "pointerSize": 134}
                entries[-1] |= {"oid": git_id(name.encode()), "lfs": lfs}
        start = int(parse_qs(address.query).get("cursor", [0])[0])
        end = start + self.page_size
        link = {"Link": f'<{self.url}{address.path}?recursive=true&cursor={end}>; rel="next"'}
        return json_reply(entries[start:end], link if end < len(entries) else {})

    def resolve(self, request, repository, commit, name):
        data = self.repositories[repository].commits[commit].get(name)
        headers = {"X-Repo-Commit": commit}
        if data is None:
            return refusal(404, "EntryNotFound", headers)
        etag = f'"{checksum(name, data)}"'
        if not in_lfs(name):
            return self.content(request, data, headers | {"ETag": etag})
        location = f"{self.storage_url}/lfs/{repository}/{commit}/{quote(name)}"
        return Reply(302, headers | {"Location": location, "X-Linked-Etag": etag, "X-Linked-Size": len(data)})

    def answer_storage(self, request, path):
        if lfs := re.fullmatch(r"/lfs/([^/]+/[^/]+)/([^/]+)/(.+)", path):
            return self.content(request, self.repositories[lfs[1]].commits[lfs[2]][lfs[3]], {})
        data = self.plain_files.get(path.removeprefix("/files/"))
        return Reply(404) if data is None else self.content(request, data, {"ETag": f'"{git_id(data)}"'})

    def content(self, request, data, headers):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.range or "")
        request.is_whole = request.range in (None, f"bytes=0-{len(data) - 1}")
        if not wanted or not self.honours_ranges:
            return Reply(200, headers, data)
        first, last = int(wanted[1]), min(int(wanted[2] or len(data)), len(data) - 1)
        if first > last:
            return Reply(416, {"Content-Range": f"bytes */{len(data)}"})
        return Reply(206, headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1])


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The only hub and the only stores that the test's commands see."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_OFFLINE")):
            monkeypatch.delenv(name)
    mock = MockHub()
    monkeypatch.setenv("HF_ENDPOINT", mock.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    yield mock
    mock.stop()
