"""What the tests of decoders (test_formats.py) and of whole files (test_quantized.py) leave: llama.cpp's own code as
the reference, tensors with a scale of their own, and FP8 safetensors."""

import json
import subprocess
import sys

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
from gguf import GGMLQuantizationType as Type

import gguf_models
import random_blocks
import tiny_models

DECODE = """
import sys
import numpy as np
sys.path.insert(0, sys.argv[1])
import gguf
stored = np.frombuffer(sys.stdin.buffer.read(), np.uint8)
sys.stdout.buffer.write(gguf.dequantize(stored, gguf.GGMLQuantizationType[sys.argv[2]]).tobytes())
"""


@pytest.mark.parametrize("kind", [Type.Q1_0, random_blocks.Q2_0], ids=lambda kind: kind.name)
def test_the_decoders_added_to_the_gguf_package_equal_llama_cpps(converter, kind):
    stored = random_blocks.random_weights(4096, kind, 1, np.random.default_rng(0))
    command = [sys.executable, "-c", DECODE, converter.parent / "gguf-py", kind.name]
    theirs = subprocess.run(command, input=stored, capture_output=True, check=True).stdout
    assert np.array_equal(gguf.dequantize(np.frombuffer(stored, np.uint8), kind), np.frombuffer(theirs, np.float32))


def refusal(plimsoll, path):
    done = plimsoll.run("plan", path, "--json")
    assert done.returncode == 4
    return json.loads(done.stdout)["error"]["message"]


def test_a_type_that_holds_no_weights_is_refused_by_name(plimsoll, tmp_path):
    model = tiny_models.random_model("llama", hidden_size=256, num_hidden_layers=1)
    blocks = {"lm_head.weight": (np.zeros((tiny_models.VOCABULARY, 292), np.uint8), Type.Q8_K)}
    [path] = gguf_models.write_gguf(model, tmp_path / "model.gguf", blocks=blocks)
    assert "Q8_K for output.weight" in refusal(plimsoll, path)


@pytest.mark.parametrize("scale_type", [torch.float32, torch.bfloat16], ids=str)
def test_fp8_in_blocks_of_128_with_fused_projections(check, tmp_path, scale_type):
    """Phi-3's parts of a fused matrix start inside a block. Scales that are powers of two make F16 hold every product
    exactly, so the reference needs no rounding of ours."""
    shape = tiny_models.LLAMA_LIKE | {"hidden_size": 192, "num_hidden_layers": 1, "pad_token_id": 0}
    model = tiny_models.random_model("phi3", **shape)
    folder = tiny_models.save(model, tmp_path / "fp8")
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name, parameter in model.named_parameters():
        if name.endswith("_proj.weight"):
            rows, columns = parameter.shape
            scales = 2.0 ** torch.randint(-8, 0, (-(-rows // 128), -(-columns // 128)))
            spread = torch.kron(scales, torch.ones(128, 128))[:rows, :columns]
            tensors[name] = (parameter.data / spread).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale_inv"] = scales.to(scale_type)
            parameter.data = tensors[name].float() * spread
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (folder / "config.json").write_text(json.dumps(config))
    check(folder, model)
