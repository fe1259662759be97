"""Quantized GGUF files against transformers running the same weights, as the gguf package decodes them.

The weights being equal, the logits differ only because Plimsoll rounds the input of each matrix product to 8 bits.
What that costs is measured on the reference itself: it runs again with those inputs rounded in blocks of 256, the
coarsest that any block type uses. Our error is another draw of noise no larger than that, hence the margins below.
"""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type

import gguf_models
import random_blocks
import shaped_gguf
import tiny_models
from checks import EXACT, TOKENS, greedy, score
from test_logits import ISA_FLAGS, require_isa

ROUNDING_BLOCK = 256
RMS_MARGIN = 1.5
PEAK_MARGIN = 2.5  # The largest of many draws varies more than their mean does.
SHAPE = {
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 2,
    "head_dim": 64,
    "vocab_size": 331,  # Leaves the head a partial tile of rows.
}

BLOCK_TYPES = [Type.Q8_0, Type.Q4_0, Type.Q5_0, Type.Q5_1, Type.Q4_K, Type.Q5_K, Type.Q6_K]
MIX = {"q_proj": Type.Q4_K, "k_proj": Type.Q8_0, "v_proj": Type.Q6_K, "o_proj": Type.Q5_1, "gate_proj": Type.Q4_0}
FLOAT_MIX = {"q_proj": Type.F16, "k_proj": Type.BF16, "up_proj": Type.F32}
EVERY_TYPE = [kind for kind in random_blocks.TYPES if kind not in random_blocks.FLOAT_TYPES]
FOUR_LAYERS = {"num_hidden_layers": 4, "intermediate_size": 256}  # A matrix for each of those.

# name: (family, changes to its configuration, the usual type or types in turn, the types of particular matrices)
MODELS = {kind.name: ("llama", {}, kind, {}) for kind in BLOCK_TYPES} | {
    "mixed": ("llama", {"attention_bias": True, "mlp_bias": True}, Type.Q5_K, MIX),
    "mixed-with-floats": ("qwen2", {}, Type.Q4_K, FLOAT_MIX),
    "tied-head": ("qwen3", {"tie_word_embeddings": True}, Type.Q4_K, {"embed_tokens": Type.Q6_K}),
    "every-type": ("llama", FOUR_LAYERS, EVERY_TYPE, {"embed_tokens": Type.IQ1_M, "lm_head": Type.IQ4_XS}),
    "every-type-tied": ("qwen3", FOUR_LAYERS | {"tie_word_embeddings": True}, EVERY_TYPE, {"embed_tokens": Type.IQ3_S}),
    "rows-not-of-256": ("llama", {"hidden_size": 96, "intermediate_size": 352}, Type.Q5_0, {"v_proj": Type.Q8_0}),
}


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def round_to_8_bits(_module, inputs):
    rounded = []
    for block in inputs[0].split(ROUNDING_BLOCK, dim=-1):
        step = block.abs().amax(dim=-1, keepdim=True) / 127
        rounded.append((block / step).round() * step)
    return torch.cat(rounded, dim=-1)


@dataclass
class Case:
    model: torch.nn.Module
    path: Path

    def reference(self, tokens):
        """The logits, and the error that rounding activations puts into them."""
        exact = tiny_models.logits(self.model, tokens)
        linears = [module for module in self.model.modules() if isinstance(module, torch.nn.Linear)]
        hooks = [module.register_forward_pre_hook(round_to_8_bits) for module in linears]
        noise = tiny_models.logits(self.model, tokens) - exact
        for hook in hooks:
            hook.remove()
        assert 0 < rms(noise) < 0.05 * exact.std(), "the tolerance must stay far below the logits themselves"
        return exact, noise


def fill_with_random_blocks(model, usual, particular):
    """Random bytes reach every bit of a block's layout, and Q8_0's -128, which no quantizer writes."""
    rng = np.random.default_rng(0)
    in_turn = itertools.cycle(usual if isinstance(usual, list) else [usual])
    blocks = {}
    for name, parameter in model.named_parameters():
        if parameter.ndim == 2:
            kind = particular.get(name.split(".")[-2], next(in_turn))
            data = shaped_gguf.weights(tuple(parameter.shape), kind, rng)
            rows = np.frombuffer(data, np.uint8).reshape(len(parameter), -1)
            parameter.data = torch.tensor(gguf.dequantize(rows, kind))
            blocks[name] = (rows, kind)
    return blocks


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    @functools.cache
    def make(name):
        family, overrides, usual, particular = MODELS[name]
        model = tiny_models.random_model(family, **SHAPE | overrides)
        blocks = fill_with_random_blocks(model, usual, particular)
        [path] = gguf_models.write_gguf(model, tmp_path_factory.mktemp(name) / "model.gguf", blocks=blocks)
        return Case(model, path)

    return make


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("isa", ISA_FLAGS)
def test_prefill_is_within_activation_rounding(plimsoll, case, tmp_path, isa, name):
    require_isa(isa)
    _, actual = score(plimsoll, case(name).path, TOKENS, tmp_path, *EXACT, env={"PLIMSOLL_ISA": isa})
    exact, noise = case(name).reference(TOKENS)
    assert rms(actual - exact) <= RMS_MARGIN * rms(noise)
    assert np.abs(actual - exact).max() <= PEAK_MARGIN * np.abs(noise).max()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("isa", ISA_FLAGS)
def test_decode_picks_the_best_token_within_activation_rounding(plimsoll, case, isa, name):
    """Uses the default F16 cache, whose 11 bits add little to the rounding of 8."""
    require_isa(isa)
    prompt = TOKENS[:9]
    generated = greedy(plimsoll, case(name).path, prompt, 48, "--weights", "stored", env={"PLIMSOLL_ISA": isa})
    exact, noise = case(name).reference(prompt + generated[:-1])
    steps = exact[len(prompt) - 1 :]
    shortfall = steps.max(axis=1) - steps[np.arange(len(generated)), generated]
    assert shortfall.max() <= PEAK_MARGIN * np.abs(noise).max()


@pytest.mark.parametrize("name", MODELS)
def test_thread_count_changes_no_bit(plimsoll, case, tmp_path, name):
    tokens = tiny_models.random_tokens(301)
    flags = ("--weights", "stored", "--kv", "f16", "--threads")
    one, *others = (score(plimsoll, case(name).path, tokens, tmp_path, *flags, count)[1] for count in (1, 2, 3))
    assert np.isfinite(one).all()
    assert all(other.tobytes() == one.tobytes() for other in others)
