"""--kv q8_0 and q4_0 against transformers, whose keys and values are rounded by the gguf package's quantizers.

Plimsoll turns each block before it rounds, so its error is another draw of noise, of about the same size or smaller.
"""

import sys

import gguf
import numpy as np
import pytest
import torch

import tiny_models
from checks import TOKENS, greedy, score
from test_quantized import RMS_MARGIN, rms

TYPES = {"q8_0": gguf.GGMLQuantizationType.Q8_0, "q4_0": gguf.GGMLQuantizationType.Q4_0}
MODELS = {"full": ("qwen3", {}), "window": ("mistral", {"sliding_window": 20})}


def logits_with_rounded_cache(model, kind, monkeypatch):
    module = sys.modules[type(model).__module__]
    attend = module.eager_attention_forward

    def rounded(values):
        return torch.tensor(gguf.dequantize(gguf.quantize(values.contiguous().numpy(), kind), kind))

    def attend_rounded(layer, query, key, value, *args, **options):
        return attend(layer, query, rounded(key), rounded(value), *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(module, "eager_attention_forward", attend_rounded)
        return tiny_models.logits(model, TOKENS)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kv", TYPES)
def test_error_is_that_of_the_block_type(plimsoll, tmp_path, monkeypatch, name, kv):
    family, overrides = MODELS[name]
    model = tiny_models.random_model(family, head_dim=64, **overrides)
    path = tiny_models.save(model, tmp_path / "model")
    exact = tiny_models.logits(model, TOKENS)
    noise = logits_with_rounded_cache(model, TYPES[kv], monkeypatch) - exact
    assert 0 < rms(noise) < 0.5 * exact.std()
    _, actual = score(plimsoll, path, TOKENS, tmp_path, "--kv", kv)
    assert 0.2 * rms(noise) < rms(actual - exact) <= RMS_MARGIN * rms(noise)


@pytest.mark.parametrize("kv", TYPES)
def test_decode_agrees_with_prefill(plimsoll, tmp_path, kv):
    path = tiny_models.write_random_model(tmp_path / "model", "llama", head_dim=40)
    generated = greedy(plimsoll, path, TOKENS, 40, "--kv", kv)
    _, logits = score(plimsoll, path, TOKENS + generated[:-1], tmp_path, "--kv", kv)
    assert generated == np.argmax(logits[len(TOKENS) - 1 :], axis=1).tolist()
