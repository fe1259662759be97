"""Float32 logits and greedy text against transformers, from safetensors and from GGUF."""

import functools
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
import transformers

import described_gguf
import gguf_models
import tiny_models
from checks import EXACT, TOKENS, TOLERANCE, score

PROSE = (
    "In the 1860s, overloaded ships sank so often that sailors called them coffin ships. A member of parliament "
    "campaigned for a mark on the hull, a circle with a line through it, which shows how deep a ship may safely lie. "
    "The reason that it works is"
)

THETA = {"rope_type": "default", "rope_theta": 500.0}
LINEAR = {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}
# With 16 values a head, some frequencies are kept, some are blended and some are divided.
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ODD_WIDTHS = {"hidden_size": 60, "num_attention_heads": 6, "intermediate_size": 101, "vocab_size": 331}

# name: (family, changes to its configuration)
IN_BOTH_FORMATS = {
    "llama": ("llama", {}),
    "llama-tied": ("llama", {"tie_word_embeddings": True}),
    "llama-ungrouped": ("llama", {"num_key_value_heads": 4}),
    "llama-one-kv-head": ("llama", {"num_key_value_heads": 1}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-theta": ("llama", {"rope_parameters": THETA}),
    "llama-linear-rope": ("llama", {"rope_parameters": LINEAR}),
    "llama-llama3-rope": ("llama", {"rope_parameters": LLAMA3}),
    "llama-wide-heads": ("llama", {"head_dim": 128}),
    "llama-odd-widths": ("llama", ODD_WIDTHS),
    "mistral": ("mistral", {}),
    "qwen2": ("qwen2", {}),
    "qwen2-unused-window": ("qwen2", {"use_sliding_window": False, "sliding_window": 19, "max_window_layers": 1}),
    "qwen3": ("qwen3", {}),
    "qwen3-tied": ("qwen3", {"tie_word_embeddings": True}),
    "gpt2": ("gpt2", {}),
    "gpt2-odd-widths": ("gpt2", {"n_embd": 60, "n_head": 6, "n_inner": 101, "vocab_size": 331}),
}
# GGUF files of these families record no window.
WINDOWED = {
    "mistral-window": ("mistral", {"sliding_window": 19}),
    "qwen2-window": ("qwen2", {"use_sliding_window": True, "sliding_window": 19, "max_window_layers": 1}),
}
VARIANTS = IN_BOTH_FORMATS | WINDOWED

# The flags in /proc/cpuinfo that each value of PLIMSOLL_ISA needs.
ISA_FLAGS = {
    "scalar": set(),
    "avx2": {"avx2", "fma", "f16c"},
    "avx_vnni": {"avx2", "fma", "f16c", "avx_vnni"},
    "avx512": {"avx512f", "avx512bw", "avx512vl", "avx512dq", "avx512_vnni"},
}


def require_isa(isa):
    missing = ISA_FLAGS[isa] - set(Path("/proc/cpuinfo").read_text().split())
    if missing:
        pytest.skip(f"NOT TESTED: this CPU lacks {' '.join(sorted(missing))}")


@functools.cache
def variant(name):
    family, overrides = VARIANTS[name]
    return tiny_models.random_model(family, **overrides)


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("llama-theta", "llama"),
        ("llama-linear-rope", "llama-theta"),
        ("llama-llama3-rope", "llama-theta"),
        ("llama-llama3-rope", "llama-linear-rope"),
        ("mistral-window", "mistral"),
        ("qwen2-window", "qwen2"),
    ],
)
def test_ignoring_a_setting_would_show(name, plain):
    assert all(torch.equal(a, b) for a, b in zip(variant(name).parameters(), variant(plain).parameters(), strict=True))
    difference = tiny_models.logits(variant(name), TOKENS) - tiny_models.logits(variant(plain), TOKENS)
    assert np.abs(difference).max() > 100 * TOLERANCE


@pytest.mark.parametrize("name", VARIANTS)
def test_safetensors(check, tmp_path, name):
    check(tiny_models.save(variant(name), tmp_path), variant(name))


@pytest.mark.parametrize("name", IN_BOTH_FORMATS)
def test_gguf(check, tmp_path, name):
    [path] = gguf_models.write_gguf(variant(name), tmp_path / "model.gguf")
    check(path, variant(name))


def test_sharded_safetensors(check, tmp_path):
    tiny_models.save(variant("qwen2"), tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    check(tmp_path, variant("qwen2"))


def test_gguf_version_2(check, tmp_path):
    [path] = gguf_models.write_gguf(variant("llama"), tmp_path / "model.gguf", version=2)
    check(path, variant("llama"))


@pytest.mark.parametrize(("version", "part"), [(3, 0), (3, -1), (2, 1)])
def test_split_gguf_opens_from_any_part(check, tmp_path, version, part):
    model = variant("llama-llama3-rope")
    parts = gguf_models.write_gguf(model, tmp_path / "model.gguf", version=version, tensors_per_file=11)
    assert len(parts) > 2
    check(parts[part], model)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["f16", "bf16"])
def test_half_precision_storage(check, tmp_path, family, dtype):
    tiny_models.save(tiny_models.random_model(family).to(dtype), tmp_path)
    check(tmp_path, tiny_models.load(tmp_path))


@pytest.mark.parametrize("name", ["llama-llama3-rope", "mistral-window", "gpt2"])
def test_text_longer_than_a_prefill_chunk(check, tmp_path, name):
    check(tiny_models.save(variant(name), tmp_path), variant(name), tiny_models.random_tokens(701))


@pytest.mark.parametrize("count", [2, 3, 16, 17])
def test_short_text(check, tmp_path, count):
    check(tiny_models.save(variant("qwen3"), tmp_path), variant("qwen3"), TOKENS[:count])


@pytest.mark.parametrize("name", ["llama-odd-widths", "mistral-window", "qwen3", "gpt2"])
@pytest.mark.parametrize("isa", ISA_FLAGS)
def test_instruction_set(check, tmp_path, isa, name):
    require_isa(isa)
    check(tiny_models.save(variant(name), tmp_path), variant(name), env={"PLIMSOLL_ISA": isa})


def test_log_probabilities_and_perplexity(plimsoll, tmp_path):
    result, _ = score(plimsoll, tiny_models.save(variant("llama"), tmp_path), TOKENS, tmp_path, *EXACT)
    logits = torch.from_numpy(tiny_models.logits(variant("llama"), TOKENS))
    losses = torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(TOKENS[1:]), reduction="none")
    assert result["logprobs"] == pytest.approx((-losses).tolist(), abs=TOLERANCE)
    assert result["perplexity"] == pytest.approx(losses.mean().exp().item(), rel=TOLERANCE)


def old_spelling(rope, type_key="rope_type"):
    scaling = {key: value for key, value in rope.items() if not key.startswith("rope_")} | {type_key: rope["rope_type"]}
    return {"rope_theta": rope["rope_theta"], "rope_scaling": None if rope["rope_type"] == "default" else scaling}


@pytest.mark.parametrize("rope", [THETA, LINEAR, LLAMA3], ids=lambda rope: rope["rope_type"])
def test_rope_spellings_give_the_same_logits(plimsoll, tmp_path, rope):
    model = tiny_models.random_model("llama", rope_parameters=rope)
    tiny_models.save(model, tmp_path)
    spellings = [
        old_spelling(rope),
        old_spelling(rope, type_key="type"),
        {"rope_parameters": rope},
        {"rope_parameters": {"full_attention": rope}},
        {
            "rope_parameters": {"sliding_attention": THETA | {"rope_theta": 7.0}, "full_attention": rope},
            "layer_types": ["full_attention"] * model.config.num_hidden_layers,
        },
    ]
    logits = []
    for spelling in spellings:
        described_gguf.edit_config(tmp_path, without=("rope_theta", "rope_scaling", "rope_parameters"), **spelling)
        logits.append(score(plimsoll, tmp_path, TOKENS, tmp_path, *EXACT)[1])
        assert np.array_equal(logits[-1], logits[0]), spelling
    assert np.abs(logits[0] - tiny_models.logits(model, TOKENS)).max() < TOLERANCE


def test_qwen2_window_without_layer_types(check, tmp_path):
    """Configurations from before transformers wrote layer_types give only max_window_layers."""
    described_gguf.edit_config(tiny_models.save(variant("qwen2-window"), tmp_path), without=["layer_types"])
    check(tmp_path, variant("qwen2-window"))


def test_config_with_bare_infinity_and_nan(check, tmp_path):
    tiny_models.save(variant("llama"), tmp_path)
    described_gguf.edit_config(
        tmp_path, time_step_limit=[float("-inf"), float("inf")], best_loss=float("nan"), note="NaN, Infinity"
    )
    assert '[-Infinity, Infinity], "best_loss": NaN' in (tmp_path / "config.json").read_text()
    check(tmp_path, variant("llama"))


def prose_tokens(folder):
    return transformers.AutoTokenizer.from_pretrained(folder).encode(PROSE, add_special_tokens=False)


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_real_model(check, request, name):
    folder = request.getfixturevalue(name)
    check(folder, tiny_models.load(folder), prose_tokens(folder))


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_real_model_as_gguf(check, request, tmp_path, name):
    """The file has the real weights and a stand-in vocabulary, which token ids never touch."""
    folder = request.getfixturevalue(name)
    model = tiny_models.load(folder)
    [path] = gguf_models.write_gguf(model, tmp_path / "model.gguf")
    check(path, model, prose_tokens(folder))
    path.unlink()  # Half a gigabyte, in a folder that pytest keeps.


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_real_model_through_llama_cpp_converter(check, converter, request, tmp_path, name):
    folder = request.getfixturevalue(name)
    model = tiny_models.load(folder)
    path = gguf_models.convert(converter, model, folder, tmp_path / "model.gguf")
    check(path, model, prose_tokens(folder))
    path.unlink()


@pytest.mark.parametrize(
    "name", ["llama-biases", "llama-linear-rope", "llama-llama3-rope", "llama-wide-heads", "mistral", "qwen2", "qwen3"]
)
def test_random_model_through_llama_cpp_converter(check, converter, tmp_path, name):
    # The converter refuses a tokenizer.json that it does not know, but takes any SentencePiece model.
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([PROSE]),
        model_prefix=tmp_path / "tokenizer",
        model_type="bpe",
        vocab_size=tiny_models.VOCABULARY,
        byte_fallback=True,
        minloglevel=2,
    )
    check(gguf_models.convert(converter, variant(name), tmp_path, tmp_path / "model.gguf"), variant(name))
