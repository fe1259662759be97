"""`runs import` of llama-bench's results, as it prints them and as people save them."""

import csv
import io
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import shaped_gguf
from bench_output import CUDA_LOG, QWEN, RESULTS, as_csv, as_json, as_jsonl, as_markdown, cells_of
from engines import bare_machine, config_of, header_of  # noqa: F401

pytest_plugins = ["homes"]

CLEAN = {
    "json": as_json(RESULTS),
    "jsonl": as_jsonl(RESULTS),
    "csv": as_csv(RESULTS),
    "markdown": CUDA_LOG + as_markdown(RESULTS),
}
PROGRESS = "llama-bench: benchmark 2/3: prompt run 1/5, please wait\n"


def spreadsheet(rows, delimiter=";", mark=","):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\r\n")
    writer.writerows(
        [cell.replace(".", mark) if re.fullmatch(r"\d+\.\d+(e.*)?", cell) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def with_lines(text, line, extra):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:line], extra, *lines[line:]])


def one_run(home, *flags, **changes):
    findings = home.imports(as_json([QWEN | changes]), *flags)["findings"]
    return home.runs()[-1], " ".join(finding["detail"] for finding in findings)


@pytest.mark.parametrize("name", CLEAN)
def test_every_format_gives_the_same_runs_and_only_once(home, name):
    assert home.imports(CLEAN[name]) == {"added": 3, "completed": 0, "duplicates": 0, "skipped": 0, "findings": []}
    for run, result in zip(home.runs(), RESULTS, strict=True):
        phase = "prefill" if result["n_prompt"] else "decode"
        assert (run["engine"], run["device"], run["kernels"], run["build"]) == ("llama.cpp", "rtx4080", "cuda", "7000")
        assert (run["precision"], run["layers"], run["width"], run["kv_heads"]) == ("Q4_K_M", 28, 3584, 4)
        assert run[f"{phase}_tokens"] == result["n_prompt"] + result["n_gen"]
        assert run[f"{phase}_depth"] == result["n_depth"]
        assert run[f"{phase}_tps"] == pytest.approx(result["avg_ts"], abs=0.005)
        assert run["weight_bytes"] == pytest.approx(result["model_size"], rel=0.002)
    for other in CLEAN.values():
        assert home.imports(other)["added"] == 0
    assert len(home.runs()) == 3 and b"someone" not in home.file.read_bytes()


def test_the_cost_model_is_the_one_that_plan_uses(home, tmp_path):
    header = header_of(tmp_path, "llama-3.2-1b", "q4_0")
    sizes = home.json("inspect", header)
    planned = home.json("plan", header, "--device", "rtx4080", "--host-bandwidth", 50, "--kv", "f16", "-d", 2048)
    model = {
        "model_type": "llama 1B Q4_0",
        "model_size": sizes["stored_tensor_bytes"]["value"],
        "model_n_params": sizes["parameter_count"]["value"],
        "n_depth": 2048,
    }
    by_shape, _ = one_run(home, **model)
    by_file, _ = one_run(home, **model, model_filename=str(header), avg_ts=300)
    assert (by_shape["settings"]["shape"], by_file["settings"]["shape"]) == ("known", "file")
    for run in (by_shape, by_file):
        assert run["decode_cost_model_tps"] == pytest.approx(planned["predicted"]["decode_tps"]["value"], rel=0.01)


TABLE = cells_of(RESULTS)
MARKDOWN = CLEAN["markdown"]
SAVED_AGAIN = {
    "csv": {
        "semicolons and decimal commas": spreadsheet(TABLE),
        "quoted decimal commas": spreadsheet(TABLE, ","),
        "UTF-16 with tabs": spreadsheet(TABLE, "\t", ".").encode("utf-16"),
        "BOM and a title": "\ufeffsep=;\r\nMy results;;;\r\n;;;\r\n" + spreadsheet(TABLE),
        "capital headings": spreadsheet([[cell.upper() for cell in TABLE[0]], *TABLE[1:]]),
        "columns reversed": spreadsheet([row[::-1] for row in TABLE]),
        "thousands": CLEAN["csv"].replace("4677120000", "4,677,120,000").replace('"4096"', '"4,096"'),
        "logs": CUDA_LOG + with_lines(CLEAN["csv"], 1, CUDA_LOG + PROGRESS) + "$ \n",
        "appended": as_csv(RESULTS[:1]) + as_csv(RESULTS[1:]),
    },
    "json": {
        "logs": "[\n" + CUDA_LOG + CLEAN["json"][2:].replace("},\n", "}" + PROGRESS + ",\n"),
        "one line": json.dumps(RESULTS),
        "UTF-16": CLEAN["json"].replace("\n", "\r\n").encode("utf-16"),
        "interrupted": CLEAN["json"].removesuffix("]\n"),
    },
    "markdown": {
        "Latin-1": MARKDOWN.encode("latin-1"),
        "a console's code page": MARKDOWN.encode().decode("cp437").encode("utf-16"),
        "log below": as_markdown(RESULTS) + CUDA_LOG,
        "log inside": with_lines(as_markdown(RESULTS), 2, CUDA_LOG + PROGRESS),
        "among other tables": f"| a | b |\n|---|---|\n| 1 | 2 |\n\n```\n{MARKDOWN}```\n\n| c |\n|---|\n| 3 |\n",
        "colours and no-break spaces": MARKDOWN.replace("NVIDIA", "\x1b[1;32mNVIDIA\x1b[0m").replace(" ", "\u00a0"),
        "through a word processor": MARKDOWN.replace(" - ", " \u2013 "),
        "quoted": "".join("> " + line for line in MARKDOWN.splitlines(keepends=True)),
        "decimal commas": re.sub(r"(\d)\.(\d\d)", r"\1,\2", MARKDOWN),
        "copied from a page": MARKDOWN.replace(" | ", "\t").replace("| ", "").replace(" |", ""),
    },
}


@pytest.mark.parametrize(("name", "variant"), [(name, each) for name in SAVED_AGAIN for each in SAVED_AGAIN[name]])
def test_a_file_saved_again_imports_as_the_clean_one(home, other_home, name, variant):
    home.imports(CLEAN[name])
    other_home.imports(SAVED_AGAIN[name][variant])
    undated = {"time": None} if name == "markdown" else {}
    assert [run | undated for run in other_home.runs()] == [run | undated for run in home.runs()]


def test_our_own_csv_survives_a_spreadsheet(home, other_home):
    home.imports(CLEAN["json"])
    header, *rows = csv.reader(io.StringIO(home.exported("--format", "csv")))
    other_home.imports(("Runs\r\n" + spreadsheet([[cell.title() for cell in header], *rows])).encode("utf-16"))
    assert other_home.runs() == home.runs()


BAD = {
    "speed": (CLEAN["csv"].replace("121.503125", "fast"), 3, 'avg_ts cannot be "fast"'),
    "negative": (CLEAN["jsonl"].replace("110.251", "-110.251"), 3, "avg_ts"),
    "not a number": (CLEAN["json"].replace("121.503125", "nan"), 2 * len(QWEN) + 3, "not valid JSON"),
    "cut JSON": (CLEAN["jsonl"][:-20], 3, "cut short"),
    "lost brace": (CLEAN["jsonl"].replace("}\n{", "}\n", 1), 2, "damaged"),
    "cut CSV": (spreadsheet(TABLE)[:-12], 4, "28 cells"),
    "open quote": (CLEAN["csv"][:-3], 4, "quote"),
    "either mark": (
        spreadsheet([TABLE[0][:21] + TABLE[0][22:], [*TABLE[2][:21], *TABLE[2][22:-2], "1,234", "2"]]).replace(
            "0,00", "0"
        ),
        2,
        "thousands",
    ),
    "test": (MARKDOWN.replace("tg128 |", "xx128 |"), 6, "test"),
    "cell lost": (MARKDOWN.replace("| tg128 |", "|"), 6, "7 cells"),
    "cut Markdown": (MARKDOWN[: MARKDOWN.index("| tg128 @")], 7, "6 cells"),
    "no header": (MARKDOWN.split("\n", 4)[4], 1, "header"),
    "unit lost": (MARKDOWN.replace("7.62 B | CUDA | 99 | 1 | tg", "7.62 | CUDA | 99 | 1 | tg"), 6, "params"),
    "something else": ('\n{"name": "x"}\n', 2, "neither"),
    "newer": ('{"schema_version": 2, "id": "r1"}', 1, "newer Plimsoll"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_row_is_named_and_nothing_is_imported(home, tmp_path, fault):
    content, line, cause = BAD[fault]
    good = tmp_path / "good.json"
    good.write_text(CLEAN["json"])
    done = home.run("runs", "import", good, home.saved(content))
    assert done.returncode == 2 and f"home.txt, line {line}: " in done.stderr and cause in done.stderr, done.stderr
    assert not home.file.exists()


@pytest.mark.parametrize("content", ["name,age\nx,3\n", b"SQLite format 3\0", as_markdown(RESULTS).split("| qwen")[0]])
def test_a_file_without_runs_is_refused(home, content):
    done = home.run("runs", "import", home.saved(content))
    assert done.returncode == 2 and "runs export" in done.stderr


def test_a_table_without_its_gpu_is_kept_and_completed_later(home):
    first = home.imports(as_markdown(RESULTS))
    assert first["added"] == 3 and "--device" in first["findings"][0]["detail"]
    assert {(run["device"], run["decode_cost_model_tps"]) for run in home.runs()} == {(None, None)}
    assert home.imports(as_markdown(RESULTS), "--device", "RTX 4080")["completed"] == 3
    assert home.imports(as_markdown(RESULTS))["duplicates"] == 3
    assert [run["device"] for run in home.runs()] == ["rtx4080"] * 3
    assert home.run("runs", "import", "-", "--device", "rtx3090", stdin=as_markdown(RESULTS)).stdout == "added 3 runs\n"


def test_equal_results_of_different_days_are_different_runs(home):
    assert home.imports(as_json([QWEN, QWEN | {"test_time": "2026-03-02T13:00:10+01:00"}]))["added"] == 2
    assert home.runs()[1]["time"] == "2026-03-02T12:00:10.000Z"


TWO_CARDS = "NVIDIA GeForce RTX 4090, NVIDIA GeForce RTX 3090"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"gpu_info": "NVIDIA A100-SXM4-80GB, NVIDIA A100-SXM4-80GB"}, ("a100-sxm-80", 2, "cuda")),
        ({"gpu_info": "NVIDIA H100 80GB HBM3"}, ("h100-sxm", 1, "cuda")),
        ({"gpu_info": TWO_CARDS}, ("rtx3090+rtx4090", 2, "cuda")),
        ({"gpu_info": TWO_CARDS, "split_mode": "none", "main_gpu": 1}, ("rtx3090", 1, "cuda")),
        ({"gpu_info": TWO_CARDS, "devices": "CUDA0"}, ("rtx4090", 1, "cuda")),
        ({"gpu_info": TWO_CARDS, "tensor_split": "0.00/1.00"}, ("rtx3090", 1, "cuda")),
        ({"gpu_info": "Apple M2 Ultra", "backends": "MTL,BLAS"}, ("m2-ultra-76", 1, "metal")),
        ({"gpu_info": "Radeon RX 7900 XTX"}, ("rx7900xtx", 1, "rocm")),
        ({"gpu_info": "Intel(R) Arc(tm) A770 Graphics (DG2)", "backends": "Vulkan"}, ("arc-a770", 1, "vulkan")),
        (
            {
                "gpu_info": "AMD Radeon Graphics (RADV RENOIR), AMD Radeon RX 6800 XT (RADV NAVI21)",
                "backends": "Vulkan",
            },
            ("rx6800xt", 1, "vulkan"),
        ),
    ],
)
def test_gpus_are_found_in_the_catalogue(home, changes, expected):
    run, _ = one_run(home, **changes)
    assert (run["device"], run["device_count"], run["kernels"]) == expected
    assert (run["mode"], run["decode_cost_model_tps"] > 0) == ("resident", True)


@pytest.mark.parametrize(
    ("log", "backend", "device"),
    [
        (
            "  Device 0: NVIDIA GeForce RTX 4060 Ti, compute capability 8.9, VMM: yes, VRAM: 15957 MiB",
            "CUDA",
            "rtx4060ti-16",
        ),
        ("ggml_vulkan: 0 = AMD Radeon RX 9070 XT (RADV GFX1201) (radv) | uma: 0 | fp16: 1", "Vulkan", "rx9070xt"),
        ("ggml_metal_device_init: GPU name:   MTL0 (Apple M4 Max)", "MTL,BLAS", "m4-max-40"),
    ],
)
def test_log_lines_name_the_gpu(home, log, backend, device):
    home.imports(log + "\n" + as_markdown([QWEN | {"backends": backend}]))
    assert home.runs()[0]["device"] == device


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"gpu_info": "Voodoo 5 6000"}, "PLIMSOLL_DEVICES"),
        ({"model_type": "llama 2x7B Q4_0", "model_n_params": 11e9}, "--model"),
        ({"model_type": "qwen2 14B Q4_0", "model_n_params": 14.77e9, "n_depth": 512}, "--model"),
        ({"tensor_buft_overrides": "exps=CPU"}, "--override-tensor"),
        ({"type_v": "q8_0"}, "f16/q8_0"),
        ({"n_gpu_layers": 10}, "--host-bandwidth"),
    ],
)
def test_what_the_cost_model_cannot_describe_has_no_figure(home, changes, cause):
    run, said = one_run(home, **changes)
    assert (run["decode_tps"], run["decode_cost_model_tps"]) == (QWEN["avg_ts"], None)
    assert "line 2" in said and cause in said


def test_layers_on_the_host_need_its_bandwidth(home):
    whole, _ = one_run(home)
    part, _ = one_run(home, "--host-bandwidth", 50, n_gpu_layers=10, avg_ts=12)
    assert part["mode"] == "offload" and part["decode_cost_model_tps"] < whole["decode_cost_model_tps"] / 4


def test_an_unknown_dense_model_is_guessed_until_it_is_given(home, tmp_path):
    qwen3_4b = {"model_type": "qwen3 4B Q4_K - Medium", "model_size": 2491323904, "model_n_params": 4022468096}
    guessed, _ = one_run(home, **qwen3_4b)
    assert guessed["settings"]["shape"] == "guessed"
    assert guessed["parameters"] == pytest.approx(4022468096, rel=0.05)
    given, _ = one_run(home, "--model", config_of(tmp_path, "qwen3-4b"), **qwen3_4b)
    assert (given["settings"]["shape"], given["layers"], given["width"], len(home.runs())) == ("file", 36, 2560, 1)


def test_a_mixed_test_is_skipped_aloud(home):
    result = home.imports(CUDA_LOG + as_markdown([QWEN, QWEN | {"n_prompt": 512}]))
    assert (result["added"], result["skipped"], result["findings"][0]["code"]) == (1, 1, "mixed_test")


def test_published_tables(home):
    source = os.environ.get("PLIMSOLL_LLAMA_CPP")
    if not source or not (page := Path(source, "benches/dgx-spark/dgx-spark.md")).is_file():
        pytest.skip("NOT TESTED: set PLIMSOLL_LLAMA_CPP to llama.cpp's source folder to import the results in benches/")
    assert home.json("runs", "import", page, "--device", "dgx-spark")["added"] == page.read_text().count("±")
    runs = [run for run in home.runs() if run["family"] == "gpt-oss" and run["decode_tokens"]]
    assert runs and all(0.5 < run["decode_tps"] / run["decode_cost_model_tps"] < 2 for run in runs)


def test_the_real_llama_bench(home, tmp_path):
    program = Path(os.environ.get("PLIMSOLL_LLAMA_CPP_BIN", "unset"), "llama-bench")
    if not program.is_file():
        pytest.skip("NOT TESTED: set PLIMSOLL_LLAMA_CPP_BIN to a folder with llama-bench")
    model = tmp_path / "tiny.gguf"
    shaped_gguf.write(shaped_gguf.SHAPES["tiny"], "q8_0", model)
    flags = ["-m", model, "-p", "8", "-n", "2", "-r", "2", "-t", "1", "-dev", "none", "--progress"]
    for output, errors in [("json", "md"), ("csv", "jsonl")]:
        printed = subprocess.run([program, *flags, "-o", output, "-oe", errors], capture_output=True, check=True)
        given = ("--device", "cpu", "--host-bandwidth", 20)
        assert home.imports(printed.stdout, *given) == {
            "added": 2,
            "completed": 0,
            "duplicates": 0,
            "skipped": 0,
            "findings": [],
        }
        assert home.imports(printed.stderr, *given)["duplicates"] == 2
    assert all(run["settings"]["shape"] == "file" and run["machine"] for run in home.runs())
