"""GGUF files whose projections llama.cpp's converter has fused, which it does on request for any family."""

import gguf
import pytest

import gguf_models
import test_family_gemma
import test_family_qwen
import tiny_models

# One for each way of arranging heads: interleaved pairs, biases, gated queries, and shared caches.
MODELS = {
    "llama": lambda: tiny_models.random_model("llama", attention_bias=True),
    "qwen2": lambda: tiny_models.random_model("qwen2"),
    "qwen3.5": lambda: test_family_qwen.build("qwen3_5_moe_text"),
    "gemma4": lambda: test_family_gemma.build("gemma4-small"),
}


@pytest.mark.parametrize("name", MODELS)
def test_fused_projections(check, converter, tmp_path, name):
    model = MODELS[name]()
    flags = ["--fuse-qkv", "--fuse-gate-up-exps"] + (["--no-mtp"] if name == "qwen3.5" else [])
    path = gguf_models.convert_without_vocabulary(converter, model, tmp_path / "model.gguf", *flags)
    assert not any(tensor.name.endswith("attn_v.weight") for tensor in gguf.GGUFReader(path).tensors)
    check(path, model)
