"""`inspect --weights` against the sizes that llama-quantize reports for the same model."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import described_gguf
import shaped_gguf
import shapes

MIB = 1 << 20
MODELS = [
    "LiquidAI--LFM2.5-1.2B-Thinking",
    "Qwen--Qwen2.5-0.5B",
    "Qwen--Qwen3-30B-A3B",
    "Qwen--Qwen3.5-27B",
    "deepseek-ai--DeepSeek-R1",
    "google--gemma-4-E2B-it",
    "meta-llama--Llama-3.1-70B-Instruct",
    "microsoft--phi-4",
    "mistralai--Mixtral-8x7B-v0.1",
    "nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B",
]


@pytest.fixture(scope="module")
def quantizer():
    folder = os.environ.get("PLIMSOLL_LLAMA_CPP_BIN")
    if not folder or not (Path(folder) / "llama-quantize").is_file():
        pytest.skip("NOT TESTED: sizes of recipes; set PLIMSOLL_LLAMA_CPP_BIN to the folder that holds llama-quantize")
    return Path(folder) / "llama-quantize"


@pytest.fixture(scope="module")
def recipes(plimsoll, tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes") / "config.json"
    path.write_text(json.dumps(shaped_gguf.SHAPES["tiny"].config()))
    names = re.findall(r"\bi?q\d\w+|mxfp4_moe", plimsoll.run("inspect", path, "--weights", "none").stderr)
    assert len(names) > 20
    return names


def dry_run(quantizer, path, recipe):
    command = [quantizer, "--dry-run", path, recipe.upper()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


def quantized_bytes(quantizer, path, recipe):
    return float(re.search(r"quant size += +([\d.]+) MiB", dry_run(quantizer, path, recipe))[1]) * MIB


@pytest.mark.parametrize("name", MODELS)
def test_recipes(plimsoll, quantizer, recipes, shared_data, tmp_path, name):
    config, path = shared_data / f"models/configs/{name}.json", tmp_path / "model.gguf"
    described_gguf.write_header(path, shapes.describe(json.loads(config.read_text())), "f16")
    # A release that knows this tensor sees values in it, and gives it more bits than the recipe's own type.
    if re.search(r"attn_qkv_gate\.weight.*\(iq2_s\)", dry_run(quantizer, path, "iq2_m")):
        pytest.skip(f"NOT TESTED: {name}, since this llama-quantize is older than its fused attn_qkv_gate")
    errors = {
        recipe: plimsoll.json("inspect", config, "--weights", recipe)["stored_tensor_bytes"]["value"]
        / quantized_bytes(quantizer, path, recipe)
        - 1
        for recipe in recipes
    }
    print(name, json.dumps({recipe: round(100 * error, 2) for recipe, error in errors.items()}))
    assert {recipe: error for recipe, error in errors.items() if abs(error) > 0.02} == {}
