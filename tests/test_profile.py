"""`profile`. Bytes and operations are checked against the gguf package and arithmetic; no speed is asserted."""

import json
import re
import shutil

import gguf
import pytest

import shaped_gguf
from checks import MIB, assert_contract, listed

SHAPE = shaped_gguf.Shape("llama", 4, 512, 8, 2, 64, 1024, 2048)
LAYERS, HEADS, KV_HEADS, HEAD_WIDTH = 4, 8, 2, 64
PARTS = ["gemm_attn", "gemm_ffn", "gemm_lm_head", "attention", "other", "io_wait"]
PROMPT, DECODED = 300, 40  # The prompt takes two chunks.
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2) &amp; \"q\" 'é'.gguf"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / HOSTILE
    shaped_gguf.write(SHAPE, "q4_0", path)
    return path


@pytest.fixture(scope="module")
def flags():
    return "--tokens", listed(range(3, 3 + PROMPT)), "-n", DECODED + 1, "--ignore-eos", "--seed", 1, "--threads", 1


@pytest.fixture(scope="module")
def profiled(plimsoll, model, flags):
    """One run's JSON, with its page and its trace beside the model."""
    folder = model.parent
    return plimsoll.json("profile", model, *flags, "--html", folder / "page.html", "--trace", folder / "trace.json")


def stored(model, pattern):
    """The bytes and the parameters of the matrices whose names match."""
    tensors = [each for each in gguf.GGUFReader(model).tensors if re.fullmatch(pattern, each.name)]
    return sum(int(each.n_bytes) for each in tensors), sum(int(each.n_elements) for each in tensors)


def test_it_answers_as_run_does(plimsoll, model, flags, profiled):
    answered = plimsoll.json("run", model, *flags)
    assert (profiled["tokens"], profiled["text"]) == (answered["tokens"], answered["text"])


def test_decode_reads_each_matrix_once_for_a_token(model, profiled):
    decode = profiled["phases"]["decode"]
    assert (decode["tokens"], decode["depth"]) == (DECODED, PROMPT)
    matrices = {
        "gemm_attn": r"blk\.\d\.attn_(q|k|v|output)\.weight",
        "gemm_ffn": r"blk\.\d\.ffn_(gate|up|down)\.weight",
        "gemm_lm_head": r"output\.weight",
    }
    for name, pattern in matrices.items():
        size, parameters = stored(model, pattern)
        assert decode["parts"][name]["bytes"] == DECODED * size
        assert decode["parts"][name]["operations"] == pytest.approx(2 * DECODED * parameters, rel=0.01)
    positions = sum(range(PROMPT + 1, PROMPT + DECODED + 1))
    assert decode["parts"]["attention"]["bytes"] == positions * LAYERS * KV_HEADS * HEAD_WIDTH * 2 * 2


@pytest.mark.parametrize("name", ["prefill", "decode"])
def test_parts_and_layers_add_up_to_the_wall_clock(profiled, name):
    phase = profiled["phases"][name]
    assert list(phase["parts"]) == PARTS
    attributed = sum(part["ms"] for part in phase["parts"].values())
    assert attributed + phase["unattributed_ms"] == pytest.approx(phase["total"]["ms"])
    assert attributed == pytest.approx(profiled["profile"][f"{name}_ms"])

    assert len(phase["layers"]) == LAYERS
    for part in ("gemm_attn", "gemm_ffn", "attention"):
        assert all(layer[f"{part}_ms"] > 0 for layer in phase["layers"])
        assert sum(layer[f"{part}_ms"] for layer in phase["layers"]) == pytest.approx(phase["parts"][part]["ms"])
    assert phase["outside_layers"]["gemm_lm_head_ms"] == pytest.approx(phase["parts"]["gemm_lm_head"]["ms"])


def test_drafts_are_counted_and_no_time_is_counted_twice(plimsoll, model, flags, profiled):
    result = plimsoll.json("profile", model, *flags, "--draft", "lookup", "--draft-tokens", 3)
    assert sum(phase["parts"]["other"]["ms"] for phase in result["phases"].values()) > result["draft"]["guess_ms"] > 0
    for each in (profiled, result):
        assert sum(phase["unattributed_ms"] for phase in each["phases"].values()) >= 0
    assert result["phases"]["decode"]["tokens"] == DECODED


@pytest.mark.parametrize("name", ["prefill", "decode"])
def test_shares_follow_from_the_limits_and_predictions_from_the_plan(profiled, name):
    phase, rates = profiled["phases"][name], profiled["limits"]["rates"]
    best_read = max(rate for key, rate in rates.items() if key.startswith(("read/", "matmul_stream/")))
    assert profiled["limits"]["read_gbs"] == pytest.approx(best_read / 1e9)
    ffn = phase["parts"]["gemm_ffn"]
    seconds = ffn["ms"] / 1000
    assert ffn["share_of_read"] == pytest.approx(ffn["bytes"] / seconds / best_read)
    assert ffn["share_of_kernel"] == pytest.approx(ffn["operations"] / seconds / rates["matmul_tiled/Q4_0"], rel=0.01)
    assert ffn["share_of_peak"] == pytest.approx(ffn["operations"] / seconds / rates["peak/int8"], rel=0.01)
    assert ffn["share_of_limit"] >= 0.999 * max(ffn["share_of_read"], ffn["share_of_kernel"])
    assert phase["parts"]["io_wait"]["share_of_limit"] is None

    predicted = sum(part["predicted_ms"] for part in phase["parts"].values())
    assert 1000 * phase["tokens"] / predicted == pytest.approx(profiled["plan"]["predicted"][f"{name}_tps"]["value"])
    assert phase["parts"]["io_wait"]["predicted_ms"] == 0


def test_the_trace_has_each_pass_and_its_slices_nest(model, profiled):
    trace = json.loads((model.parent / "trace.json").read_text())
    assert trace["otherData"]["dropped_steps"] == 0
    assert trace["traceEvents"][0]["args"]["name"] == str(model)
    slices = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    passes = [(event["name"], event["args"]) for event in slices if event["cat"] == "pass"]
    assert sum(about["tokens"] for name, about in passes if name == "prefill") == PROMPT
    assert [about["position"] for name, about in passes if name == "decode"] == list(range(PROMPT, PROMPT + DECODED))

    open_ends = []
    for event in slices:
        start, end = round(1000 * event["ts"]), round(1000 * (event["ts"] + event["dur"]))
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        assert (not open_ends) == (event["cat"] == "pass")
        assert not open_ends or end <= open_ends[-1]
        open_ends.append(end)
    traced = sum(event["args"]["bytes"] for event in slices if event["cat"] == "gemm_ffn")
    assert traced == pytest.approx(sum(phase["parts"]["gemm_ffn"]["bytes"] for phase in profiled["phases"].values()))
    last_end_ms = (slices[-1]["ts"] + slices[-1]["dur"]) / 1000
    assert last_end_ms == pytest.approx(sum(phase["total"]["ms"] for phase in profiled["phases"].values()), rel=0.5)


def test_the_page_shows_the_figures_and_keeps_names_as_text(page, model, profiled):
    address = (model.parent / "page.html").as_uri()
    page.goto(address)
    assert page.text_content("h1") == str(model)
    assert page.title() == f"Profile of {model}"
    assert page.text_content("#answer") == re.sub(r"[\x00-\x08\x0b-\x1f]", "\ufffd", profiled["text"])
    assert page.locator("img, script").count() == 0
    assert (page.fetched, page.problems) == ([address], [])

    for name, phase in profiled["phases"].items():
        cells = page.locator(f"#{name} tr", has_text="FFN GEMMs").locator("td").all_inner_texts()
        assert float(cells[1]) == pytest.approx(phase["parts"]["gemm_ffn"]["ms"], rel=0.01, abs=0.01)
        assert phase["verdict"] in page.inner_text("body")
        assert page.locator(f"#layers-{name} rect.c1").count() == LAYERS

    plot = page.locator("#roofline").bounding_box()
    points = [point.bounding_box() for point in page.locator("#roofline .point").all()]
    assert len(points) == 8
    assert all(
        0 < each["x"] - plot["x"] < plot["width"] and 0 < each["y"] - plot["y"] < plot["height"] for each in points
    )
    ffn_x = {name: page.locator(f"#roofline .{name}.c1").bounding_box()["x"] for name in profiled["phases"]}
    assert ffn_x["decode"] < ffn_x["prefill"]

    memory = profiled["plan"]["memory"]
    widths = [box.bounding_box()["width"] for box in page.locator("#memory rect").all()]
    assert widths[0] / sum(widths) == pytest.approx(memory["weights_bytes"] / memory["peak_bytes"], abs=0.005)


def test_a_long_trace_is_cut_and_stays_within_the_plan(observe, tmp_path):
    path, trace = tmp_path / "deep.gguf", tmp_path / "trace.json"
    shaped_gguf.write(shaped_gguf.Shape("llama", 64, 64, 1, 1, 64, 64, 512), "q8_0", path)
    result, peak = observe("profile", path, "--prefill", 0, "-n", 256, "--threads", 1, "--trace", trace)
    assert_contract(result["plan"], peak)
    assert result["phases"]["prefill"] is None
    written = json.loads(trace.read_text())
    assert sum(event.get("cat") in PARTS for event in written["traceEvents"]) == 100_000
    assert written["otherData"]["dropped_steps"] > 0
    assert trace.stat().st_size < 20 * MIB


def test_a_streamed_run_shows_its_disk_wait(plimsoll, model, tmp_path):
    workload = "--prefill", 0, "-n", 8, "--threads", 1, "--mode", "streamed"
    result = plimsoll.json("profile", model, *workload, "--trace", tmp_path / "trace.json")
    decode = result["phases"]["decode"]
    wait = decode["parts"]["io_wait"]
    assert wait["limit"] == "disk"
    read_gbs = wait["bytes"] / decode["total"]["ms"] / 1e6
    assert wait["share_of_limit"] == pytest.approx(read_gbs / result["limits"]["disk_gbs"])
    assert sum(each["io_wait_ms"] for each in [*decode["layers"], decode["outside_layers"]]) == pytest.approx(
        wait["ms"]
    )
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert 0 < sum(event["dur"] for event in events if event.get("cat") == "io_wait") / 1000 <= 1.001 * wait["ms"]


def test_text_for_a_file_with_no_tokenizer(plimsoll, tmp_path):
    path = tmp_path / "bare.gguf"
    shaped_gguf.write_layout(shaped_gguf.shapes.describe(SHAPE.config()), "q8_0", path, tokenizer=False)
    done = plimsoll.run("profile", path, "--prefill", 16, "-n", 4, "-d", 8, "--parallel", 3, "--threads", 1)
    assert done.returncode == 0, done.stderr
    assert re.search(r"^prefill +16 tokens after 8 ", done.stdout, re.MULTILINE)
    assert re.search(r"^decode +12 tokens after 8 ", done.stdout, re.MULTILINE)
    assert done.stdout.count("unattributed") == done.stdout.count(" is bound by ") == 2
    assert not re.search(r"\b(nan|inf)\b", done.stdout)
    assert max(map(len, done.stdout.splitlines())) <= 110


def test_bench_decodes_its_sequences_together(plimsoll, model):
    result = plimsoll.json("bench", model, "-p", 0, "-n", 4, "-d", 8, "-r", 2, "--parallel", 8, "--threads", 1)
    decode = result["profile"]["decode"]
    size, parameters = stored(model, r"output\.weight")
    assert decode["tokens"] == 32
    assert (decode["gemm_lm_head"]["bytes"], decode["gemm_lm_head"]["operations"]) == (4 * size, 2 * 32 * parameters)
    assert min(result["samples"]["decode_tps"]) == pytest.approx(32_000 / result["profile"]["decode_ms"])
    assert result["plan"]["predicted"]["workload"]["sequences"] == 8


@pytest.mark.parametrize(
    ("words", "status", "named"),
    [
        ("--prefill 0 -n 0", 2, "nothing to time"),
        ("-p hi -d 8", 2, "--prefill"),
        ("--system hi", 2, "need a prompt"),
        ("--draft lookup", 2, "need a prompt"),
        ("--html FOLDER/a --trace FOLDER/./a", 2, "same file"),
        ("--trace FOLDER/model.gguf", 2, "is an input"),
        ("--html FOLDER/absent/page.html", 1, "absent/page.html"),
        ("--html FOLDER", 1, "directory"),
        ("--memory 1M --html FOLDER/old.html", 3, "over the budget"),
    ],
)
def test_a_refusal_comes_before_the_run_and_loses_nothing(plimsoll, model, tmp_path, words, status, named):
    shutil.copy(model, tmp_path / "model.gguf")
    (tmp_path / "old.html").write_text("kept")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = plimsoll.run(
        "profile", tmp_path / "model.gguf", *[word.replace("FOLDER", str(tmp_path)) for word in words.split()]
    )
    assert (done.returncode, done.stdout) == (status, "")
    assert named in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
