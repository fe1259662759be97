"""The user's texts reach the model as they were meant, and no output destroys or exposes a file."""

import json
import os
import stat
import subprocess

import pytest

from ranked_model import TEMPLATE, write_folder

TEXT = "Café “one”\ntwo\n"
MINE = "Q:{{ messages[0].content }}é"


@pytest.fixture
def model(tmp_path):
    return write_folder(tmp_path / "model")


@pytest.fixture
def run(plimsoll, model):
    """Takes and gives bytes."""

    def call(*flags, command="run", **streams):
        words = [plimsoll.path, command, model, *flags, *(("-n", "1") if command == "run" else ())]
        return subprocess.run(words, capture_output=True, timeout=60, **streams or {"input": b""})

    return call


def seen(done):
    assert done.returncode == 0, done.stderr
    return bytes(json.loads(done.stdout)["prompt_tokens"]).decode()


def saved(path, content):
    path.write_bytes(content)
    return path


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_texts_are_joined(run, tmp_path):
    file = saved(tmp_path / "f.txt", b"file\n")
    assert seen(run("--json", "-p", "Sum", input=b"pipe\n")) == "<user>Sum\n\npipe\n|>"
    assert seen(run("--json", "--raw", "-p", "Sum", "-f", file, input=b"pipe")) == "Sum\n\nfile\n\npipe"
    assert seen(run("--json", "--raw", "-p", "Sum", "-f", "-", input=b"pipe")) == "Sum\n\npipe"
    assert seen(run("--json", "--raw", "-p", "Sum", input=b"")) == "Sum"
    assert seen(run("--json", "--raw", "-p", "Sum", preexec_fn=lambda: os.close(0))) == "Sum"
    with file.open("rb") as redirected:
        assert seen(run("--json", "--raw", "-f", "/dev/stdin", stdin=redirected)) == "file\n"


def test_no_stdin_leaves_the_input_to_the_loop(run, tmp_path):
    with saved(tmp_path / "lines", b"next\n").open("rb") as lines:
        assert seen(run("--json", "--raw", "-p", "Sum", "--no-stdin", stdin=lines)) == "Sum"
        assert lines.read() == b"next\n"
    assert run("--no-stdin", input=b"text").returncode == run("--no-stdin", "--chat").returncode == 2


def test_a_silent_pipe_is_waited_for_aloud(plimsoll, model):
    command = [plimsoll.path, "run", model, "--raw", "-p", "Sum", "-n", "1", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"--no-stdin" in process.stderr.readline()
        output, _ = process.communicate(b"late", timeout=60)
    assert bytes(json.loads(output)["prompt_tokens"]) == b"Sum\n\nlate"


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_prompt_as_editors_save_it(run, tmp_path, encoding, end):
    content = TEXT.replace("\n", end).encode(encoding)
    assert seen(run("--json", "--raw", "-f", saved(tmp_path / "p.txt", content))) == TEXT
    assert seen(run("--json", "--raw", input=content)) == TEXT
    exact = json.loads(run("--json", command="tokenize", input=content).stdout)["tokens"]
    assert bytes(exact).decode() == TEXT.replace("\n", end)


def test_a_lone_carriage_return_among_lines_is_content(run):
    assert seen(run("--json", "--raw", input=b"5%\r9%\r\ndone\n")) == "5%\r9%\ndone\n"


def test_an_empty_file_is_no_prompt(run, tmp_path):
    done = run("-p", "Sum", "-f", saved(tmp_path / "p.txt", b""))
    assert done.returncode == 2 and b"p.txt is empty" in done.stderr


def test_the_models_own_template_as_editors_save_it(run, model):
    saved(model / "chat_template.jinja", MINE.encode("utf-16"))
    assert seen(run("--json", "-p", "why")) == "Q:whyé"
    for content, cause in ((MINE.encode("cp1252"), b"not UTF-8"), (b"", b"is empty")):
        saved(model / "chat_template.jinja", content)
        done = run("-p", "why")
        assert done.returncode == 4 and cause in done.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (("one\n" + TEXT).encode("cp1252"), b'not UTF-8 at line 2 ("Caf\\xe9")'),
        (b"%PDF-1.4\n1 0 obj\n", b"is a PDF"),
        (b"PK\x03\x04\x14\x00", b"binary"),
        ("two".encode("utf-16-le"), b"UTF-16 without a byte-order mark"),
        ("two".encode("utf-32"), b"UTF-32"),
    ],
    ids=["cp1252", "pdf", "docx", "bare-utf-16", "utf-32"],
)
def test_what_is_not_text_is_refused_by_name(run, tmp_path, content, cause):
    file = saved(tmp_path / "p", content)
    results = [run("-f", file, command=command) for command in ("run", "score", "template", "profile")]
    for done in [*results, run("-p", "Sum", input=content), run("-p", "Sum", "--chat-template", file)]:
        assert (done.returncode, done.stdout) == (2, b"") and cause in done.stderr, done


@pytest.mark.parametrize("flag", ["-p", "--system", "--stop"])
def test_a_flag_that_is_not_utf8_is_refused(run, flag):
    done = run("-p", "Sum", flag, b"Caf\xe9")
    assert done.returncode == 2 and flag.encode() + b": the text is not UTF-8" in done.stderr


def test_a_chat_from_a_pipe(run, tmp_path):
    strict = saved(tmp_path / "t.jinja", b"{{ raise_exception('changed') if messages[0].content != 'one' }}>")
    done = run("--chat", "--chat-template", strict, input="one\r\ntwo\r\n".encode("utf-8-sig"))
    assert (done.returncode, done.stdout) == (0, b"a\na\n")
    for encoding, cause in (("utf-16", b"UTF-16"), ("cp1252", b"not UTF-8")):
        done = run("--chat", input=TEXT.encode(encoding))
        assert (done.returncode, done.stdout) == (2, b"") and cause in done.stderr
    done = run("--chat", "--ctx", "256", input=(b"x" * 90 + b"\n") * 6)
    assert (done.returncode, done.stdout) == (3, b"a\na\n")


@pytest.mark.parametrize("name", ["chat_template.json", "nameless"])
@pytest.mark.parametrize(
    "document",
    [
        {"chat_template": MINE},
        {
            "bos_token": "<s>",
            "chat_template": [{"name": "rag", "template": "x"}, {"name": "default", "template": MINE}],
        },
        {"chat_template": {"default": MINE}},
        [{"name": "default", "template": MINE}],
        MINE,
    ],
    ids=["one", "named", "object", "list", "string"],
)
def test_a_template_in_json(run, tmp_path, document, name):
    file = saved(tmp_path / name, json.dumps(document, indent=2).encode("utf-16"))
    assert seen(run("--json", "-p", "why", "--chat-template", file)) == "Q:whyé"


def test_the_tool_template_and_the_tokens_of_a_json_file(plimsoll, tmp_path):
    named = [{"name": "default", "template": TEMPLATE}, {"name": "tool_use", "template": "{{ bos_token }}tools"}]
    file = saved(tmp_path / "t.json", json.dumps({"bos_token": "<s>", "chat_template": named}).encode())
    variables = saved(tmp_path / "v.json", b'{"messages": [], "tools": [{}]}')
    assert plimsoll.run("template", "--chat-template", file, "--variables", variables).stdout == "<s>tools"


def test_jinja_that_writes_json_stays_jinja(run, tmp_path):
    file = saved(tmp_path / "t.jinja", b'{"q": "{{ messages[0].content }}"}')
    assert seen(run("--json", "-p", "why", "--chat-template", file)) == '{"q": "why"}'


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.json", b'{"eos_token": "x"}', b"no chat_template"),
        ("t", b'{"chat_template": "{{ messages', b"JSON"),
        ("t.jinja", b"", b"never uses `messages`"),
    ],
)
def test_a_file_that_holds_no_template(run, tmp_path, name, content, cause):
    done = run("-p", "why", "--chat-template", saved(tmp_path / name, content))
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize("way", ["name", "symlink", "hard link"])
@pytest.mark.parametrize(
    "victim", ["n.txt", "model/config.json", "model/tokenizer.json", "model/model.safetensors", "elsewhere"]
)
def test_an_output_never_replaces_an_input(run, model, tmp_path, victim, way):
    text = saved(tmp_path / "n.txt", b"some text")
    (model / "tokenizer_config.json").rename(tmp_path / "elsewhere")
    (model / "tokenizer_config.json").symlink_to(tmp_path / "elsewhere")
    victim = output = tmp_path / victim
    before = victim.read_bytes()
    if way != "name":
        output = tmp_path / "link"
        (os.symlink if way == "symlink" else os.link)(victim, output)
    for command, flag in (("score", "--logits"), ("profile", "--html"), ("profile", "--trace")):
        assert run("-f", text, flag, output, command=command).returncode == 2
    assert victim.read_bytes() == before


def test_other_files_that_an_output_must_spare(plimsoll, run, model, tmp_path, plimsoll_home):
    with saved(tmp_path / "n.txt", b"some text").open("rb") as text:
        assert run("--logits", tmp_path / "n.txt", command="score", stdin=text).returncode == 2
    assert run("-p", "text", "--logits", plimsoll_home / "history.sqlite3", command="score").returncode == 2
    assert plimsoll.run("runs", "export", model / "config.json").returncode == 2
    assert plimsoll.run("runs", "export", model / "runs.json").returncode == 0


@pytest.mark.parametrize("bits", [0o600, 0o664], ids=oct)
def test_a_replaced_file_keeps_its_mode_and_its_link(plimsoll, tmp_path, bits):
    file = saved(tmp_path / "runs.csv", b"old")
    file.chmod(bits)
    (tmp_path / "link.csv").symlink_to("runs.csv")
    for name in ("runs.csv", "link.csv"):
        file.write_text("old")
        assert plimsoll.run("runs", "export", tmp_path / name).returncode == 0
        assert mode(file) == bits and "model" in file.read_text()
    assert (tmp_path / "link.csv").is_symlink() and len(list(tmp_path.iterdir())) == 2


def test_dev_stdout_adds_to_what_the_shell_appends_to(plimsoll, tmp_path):
    with saved(tmp_path / "log", b"old\n").open("ab") as log:
        command = [plimsoll.path, "runs", "export", "/dev/stdout", "--format", "csv"]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, check=True)
    old, header = (tmp_path / "log").read_text().splitlines()
    assert old == "old" and "model" in header


def test_new_files_that_tell_of_the_text_are_private(run, tmp_path, plimsoll_home):
    assert run("-p", "secret", "--logits", tmp_path / "l.npy", command="score").returncode == 0
    assert run("-p", "secret", "-n", "2", "--html", tmp_path / "p.html", command="profile").returncode == 0
    assert {mode(path) for path in (tmp_path / "l.npy", tmp_path / "p.html", plimsoll_home / "history.sqlite3")} == {
        0o600
    }
