"""gpt-oss against transformers, with float experts and with MXFP4 ones."""

import copy

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import described_gguf
import shapes
import tiny_models
from checks import EXACT, MIB, TOKENS, greedy, score
from test_quantized import PEAK_MARGIN, RMS_MARGIN, rms, round_to_8_bits

YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 64, "truncate": False}
CONFIG = tiny_models.LLAMA_LIKE | {
    "head_dim": 32,
    "intermediate_size": 96,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "sliding_window": 20,
    "rope_parameters": YARN | {"rope_theta": 150000.0},
}
MXFP4 = gguf.GGMLQuantizationType.MXFP4


def random_model(**changes):
    model = tiny_models.random_model("gpt_oss", **CONFIG | changes)
    for layer in model.model.layers:
        layer.mlp.experts.gate_up_proj.data *= 4  # So that some values reach the limit of 7.
        layer.mlp.experts.down_proj.data /= 16
    return model


def rearrange(name, values):
    if name.endswith("sinks"):
        return {name + ".weight": values}
    if ".experts." not in name:
        return {name: values}
    stem, suffix = (name.removesuffix("_bias"), ".bias") if name.endswith("_bias") else (name, ".weight")
    parts = {stem: values}
    if "gate_up" in stem:
        parts = {stem.replace("gate_up", "gate"): values[..., 0::2], stem.replace("gate_up", "up"): values[..., 1::2]}
    return {part + suffix: array.swapaxes(1, -1) for part, array in parts.items()}


def write_gguf(model, path, without=(), types=None):
    layout = described_gguf.layout_of(model)
    for key in without:
        del layout.metadata[key]
    return described_gguf.write(path, layout, described_gguf.tensors_of(model, layout, rearrange), types)


def test_safetensors(check_safetensors):
    check_safetensors(random_model(), tiny_models.random_tokens(650))


def test_converted(check_converted):
    check_converted(random_model())


def test_first_published_gguf_files_imply_alternation_and_no_truncation(check, tmp_path):
    model = random_model()
    check(write_gguf(model, tmp_path / "model.gguf", without=["rope.scaling.yarn_truncate"]), model)


def test_another_clamp_is_refused(plimsoll, tmp_path):
    code, message = described_gguf.refusal(plimsoll, tiny_models.save(random_model(swiglu_limit=5.0), tmp_path))
    assert code == "unsupported_activation"
    assert "swiglu_limit" in message


@pytest.fixture(scope="module")
def mxfp4(tmp_path_factory):
    """A model with MXFP4's values, and its files. With one layer, rounding cannot change the choice of experts."""
    model = random_model(num_hidden_layers=1)
    folder = tiny_models.save(model, tmp_path_factory.mktemp("mxfp4"))
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name, parameter in model.named_parameters():
        if name.endswith("_proj"):
            experts, inputs, outputs = parameter.shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(121, 125, blocks.shape[:-1], dtype=torch.uint8)
            parameter.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
            del tensors[name]
            tensors |= {name + "_blocks": blocks, name + "_scales": scales}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    described_gguf.edit_config(folder, quantization_config={"quant_method": "mxfp4"})
    path = write_gguf(model, tmp_path_factory.mktemp("mxfp4") / "model.gguf", types={"_exps.weight": MXFP4})
    return model, {"safetensors": folder, "gguf": path}


def with_rounded_activations(model):
    model = copy.deepcopy(model)
    experts = model.model.layers[0].mlp.experts
    gate = experts._apply_gate
    experts.register_forward_pre_hook(lambda module, inputs: (round_to_8_bits(module, inputs), *inputs[1:]))
    experts._apply_gate = lambda values: round_to_8_bits(None, [gate(values)])
    return model


@pytest.mark.parametrize("kind", ["safetensors", "gguf"])
def test_mxfp4_is_within_activation_rounding(plimsoll, mxfp4, tmp_path, kind):
    model, paths = mxfp4
    generated = greedy(plimsoll, paths[kind], TOKENS, 32, *EXACT)
    text = TOKENS + generated[:-1]
    exact = tiny_models.logits(model, text)
    noise = tiny_models.logits(with_rounded_activations(model), text) - exact
    assert 0 < rms(noise) < 0.05 * exact.std()
    _, actual = score(plimsoll, paths[kind], text, tmp_path, *EXACT)
    assert rms(actual - exact) <= RMS_MARGIN * rms(noise)
    assert np.abs(actual - exact).max() <= PEAK_MARGIN * np.abs(noise).max()
    steps = exact[len(TOKENS) - 1 :]
    assert (steps.max(axis=1) - steps[np.arange(len(generated)), generated]).max() <= PEAK_MARGIN * np.abs(noise).max()
    assert plimsoll.json("inspect", paths[kind])["parameter_count"]["value"] == model.num_parameters()


def test_the_20b_caches_half_its_layers(plimsoll, tmp_path):
    config = transformers.GptOssConfig(num_hidden_layers=24, num_local_experts=32)
    layout = shapes.describe(config.to_dict())
    assert layout.metadata["attention.sliding_window"] == 128
    assert not any("pattern" in key for key in layout.metadata)
    path = described_gguf.write_header(tmp_path / "20b.gguf", layout, "mxfp4_moe")
    cache = described_gguf.plan_of(plimsoll, path, "--ctx", "128k", "--kv", "f16")["memory"]["kv_cache_bytes"]
    token = 2 * 8 * 64 * 2  # Bytes in one layer.
    assert 12 * token * 131072 == 3072 * MIB
    assert 12 * token * 128 <= cache - 3072 * MIB <= 12 * token * 1024  # A window also holds a chunk of the prompt.

    with torch.device("meta"):
        parameters = transformers.GptOssForCausalLM(config).num_parameters()
    inspection = plimsoll.json("inspect", path)
    assert inspection["parameter_count"]["value"] == parameters
    assert inspection["active_parameter_count"]["value"] == parameters - 24 * (32 - 4) * 3 * (2880 * 2880 + 2880)
