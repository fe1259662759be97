"""Nemotron-H and Nemotron 3: Mamba-2, attention without positions, and networks without a gate."""

import json
import math
import types
from pathlib import Path

import gguf
import pytest
import torch

import gguf_models
import shapes
import tiny_models

COMMON = {
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "layer_norm_epsilon": 1e-3,
    "mamba_num_heads": 8,
    "mamba_head_dim": 24,
    "n_groups": 2,
    "ssm_state_size": 20,
    "chunk_size": 16,
}
EXPERTS = {
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 48,
    "moe_shared_expert_intermediate_size": 80,
    "routed_scaling_factor": 2.5,
}
LATENT = EXPERTS | {"moe_latent_size": 32, "n_group": 3, "topk_group": 2}


def build(pattern, **overrides):
    model = tiny_models.random_model("nemotron_h", hybrid_override_pattern=pattern, **COMMON | overrides)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("A_log"):  # From heads that remember hundreds of tokens to heads that forget at once.
                parameter.copy_(torch.linspace(-6, 1, len(parameter))[torch.randperm(len(parameter))])
    return model


def published_config(model):
    """NVIDIA's files have a pattern of letters and a bare Infinity, and the dense ones say nothing of experts."""
    pattern = model.config.hybrid_override_pattern
    config = {key: value for key, value in model.config.to_dict().items() if "block_type" not in key}
    config |= {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern), "time_step_limit": [0, math.inf]}
    config["architectures"] = ["NemotronHForCausalLM"]
    if "E" not in pattern:
        config = {key: value for key, value in config.items() if "expert" not in key and "moe_" not in key}
        config["attention_head_dim"] = config.pop("head_dim")
    return config


def save_as_published(model, folder, **changes):
    tiny_models.save(model, folder)
    (Path(folder) / "config.json").write_text(json.dumps(published_config(model) | changes))
    return folder


@pytest.mark.parametrize(
    ("pattern", "overrides"),
    [
        ("M-M*-", {"use_bias": True, "mlp_bias": True, "time_step_limit": [0.3, 1.1], "conv_kernel": 3}),
        ("ME*EM-", EXPERTS | {"norm_topk_prob": False, "use_conv_bias": False}),
        ("ME*E", LATENT | {"mlp_bias": True}),
    ],
)
def test_safetensors(check_safetensors, pattern, overrides):
    check_safetensors(build(pattern, **overrides))


def test_long_text_and_the_published_spelling(check, tmp_path):
    model = build("M-*M", mamba_head_dim=64, mamba_num_heads=4, ssm_state_size=128)
    check(save_as_published(model, tmp_path / "saved"), model, tiny_models.random_tokens(650))


def test_counts(plimsoll, tmp_path):
    model = build("ME*EM", **LATENT)
    folder = tiny_models.save(model, tmp_path / "saved")
    found = plimsoll.json("inspect", folder)
    total = sum(parameter.numel() for parameter in model.parameters())
    assert found["parameter_count"]["value"] == total
    assert found["active_parameter_count"]["value"] == total - 2 * (12 - 3) * 2 * 48 * 32
    memory = plimsoll.json("plan", folder, "--ctx", 1024, "--kv", "f16")["memory"]
    assert memory["kv_cache_bytes"] == 1024 * 2 * 2 * 32 * 2


@pytest.mark.parametrize(("pattern", "overrides"), [("M-M*-", {}), ("ME*EM", LATENT)])
def test_converted(check, converter, tmp_path, pattern, overrides):
    model = build(pattern, **overrides)
    published = types.SimpleNamespace(config=model.config, save_pretrained=lambda to: save_as_published(model, to))
    path = gguf_models.convert_without_vocabulary(converter, published, tmp_path / "converted.gguf")
    check(path, model)
    written = {tensor.name: tensor.data.shape for tensor in gguf.GGUFReader(path).tensors}
    assert {tensor.name: tensor.shape for tensor in shapes.describe(published_config(model)).tensors} == written


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"hybrid_override_pattern": "M?"}, "unsupported_architecture"),
        ({"mamba_hidden_act": "relu2"}, "unsupported_activation"),
        ({"n_groups": 3}, "unsupported_architecture"),
        ({"time_step_limit": [1, math.nan]}, "bad_setting"),
        ({"ssm_state_size": 21}, "wrong_shape"),
    ],
)
def test_refusals(plimsoll, tmp_path, change, code):
    done = plimsoll.run(
        "plan", save_as_published(build("M-"), tmp_path / "saved", **change), "--engine", "plimsoll", "--json"
    )
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (4, code)
