"""LFM2 and LFM2-MoE."""

import json

import gguf
import pytest

import described_gguf
import shapes
import tiny_models
from checks import MIB, assert_run_keeps_contract, filling
from test_family_gemma import assert_real_sizes
from test_family_qwen import edit_config, parameters

BASE = {key: value for key, value in tiny_models.LLAMA_LIKE.items() if key != "rms_norm_eps"} | {
    "num_hidden_layers": 5,
    "layer_types": ["conv", "full_attention", "conv", "full_attention", "conv"],
    "norm_eps": 1e-3,
    "pad_token_id": None,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0},
}
CONFIGS = {
    "lfm2": BASE | {"block_multiple_of": 48, "block_ffn_dim_multiplier": 1.5},
    "lfm2_moe": BASE | {"num_dense_layers": 1, "num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 48},
}


def build(family, **overrides):
    return tiny_models.random_model(family, **CONFIGS[family] | overrides)


@pytest.mark.parametrize(
    ("family", "overrides", "length"),
    [
        ("lfm2", {"conv_bias": True, "conv_L_cache": 4}, 650),
        ("lfm2_moe", {"routed_scaling_factor": 1.7}, 77),
        ("lfm2_moe", {"use_expert_bias": False, "norm_topk_prob": False}, 77),
    ],
)
def test_safetensors(check_safetensors, family, overrides, length):
    check_safetensors(build(family, **overrides), tiny_models.random_tokens(length))


def test_config_of_the_first_release(check, tmp_path):
    model = build("lfm2", block_auto_adjust_ff_dim=False, tie_word_embeddings=True)
    folder = tiny_models.save(model, tmp_path / "saved")

    def restate(config):
        del config["layer_types"], config["rope_parameters"], config["tie_word_embeddings"]
        config.update(full_attn_idxs=[1, 3], rope_theta=5000.0, block_ff_dim=config.pop("intermediate_size"))

    edit_config(folder, restate)
    check(folder, model)


@pytest.mark.parametrize("family", CONFIGS)
def test_converted(plimsoll, check_converted, observe, family):
    model = build(family, tie_word_embeddings=True)  # The converter knows no other LFM2-MoE.
    path = check_converted(model)
    assert_run_keeps_contract(*observe("run", path, *filling(1024)))
    assert plimsoll.json("inspect", path)["parameter_count"]["value"] == parameters(model)
    written = {tensor.name: tensor.data.shape for tensor in gguf.GGUFReader(path).tensors}
    assert {tensor.name: tensor.shape for tensor in shapes.describe(model.config.to_dict()).tensors} == written


def test_cache_is_summed_by_layer(plimsoll, tmp_path):
    """The header of LFM2-1.2B, whose head_count_kv is [0, 0, 8, ...]."""
    config = {
        "model_type": "lfm2",
        "vocab_size": 65536,
        "max_position_embeddings": 128000,
        "num_hidden_layers": 16,
        "full_attn_idxs": [2, 5, 8, 10, 12, 14],
        "hidden_size": 2048,
        "block_ff_dim": 12288,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "conv_L_cache": 3,
    }
    path = tmp_path / "header.gguf"
    described_gguf.write_header(path, shapes.describe(config), "q4_k_m")
    memory = plimsoll.json("plan", path, "--ctx", "32k", "--kv", "f16", "--memory", "64G")["memory"]
    assert memory["kv_cache_bytes"] == 384 * MIB
    assert memory["state_bytes"] == 10 * 2 * 2048 * 4


@pytest.mark.parametrize("name", ["LiquidAI--LFM2.5-1.2B-Thinking", "LiquidAI--LFM2.5-8B-A1B"])
def test_real_sizes(plimsoll, shared_data, tmp_path, name):
    assert_real_sizes(plimsoll, shared_data, tmp_path, name)


def test_refusals(plimsoll, tmp_path):
    folder = tiny_models.save(build("lfm2"), tmp_path / "saved")
    config = json.loads((folder / "config.json").read_text())
    for change, code in [
        ({"layer_types": ["mamba"] * 5}, "unsupported_architecture"),
        ({"conv_L_cache": 1000}, "unsupported_architecture"),
        ({"conv_L_cache": 0}, "bad_setting"),
        ({"block_multiple_of": 0}, "bad_setting"),
        ({"block_ffn_dim_multiplier": 1e30}, "bad_setting"),
        ({"block_ffn_dim_multiplier": 1e-30}, "bad_setting"),
        ({"conv_bias": True}, "missing_tensor"),
    ]:
        (folder / "config.json").write_text(json.dumps(config | change))
        done = plimsoll.run("plan", folder, "--engine", "plimsoll", "--json")
        assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (4, code), change
