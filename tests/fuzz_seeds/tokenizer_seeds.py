"""Seeds for tokenizer_fuzz: a tokenizer.json or a GGUF file, then a separator and a text to encode."""

import json
import struct
from pathlib import Path

SEPARATOR = b"\n--text--\n"
TEXT = "<s> ab abc<x>  it's 123\n\nb é\u0301 船".encode() + b"\xff\xe2\x96"


def tokenizer_json(space: str, normalizers: list[object], pre_tokenizers: list[object], pairs: bool) -> bytes:
    tokens = ["<unk>", "<s>", "a", "b", "c", space, "ab", space + "ab", "<0x0A>"]
    merges = [["a", "b"], [space, "ab"]]
    template = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"<s>": {"ids": [1]}},
    }
    document = {
        "added_tokens": [
            {"id": 1, "content": "<s>", "special": True, "rstrip": True},
            {"id": 9, "content": "<x>", "normalized": True, "lstrip": True, "single_word": pairs},
        ],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": pre_tokenizers},
        "post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"}, template]},
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "fuse_unk": True,
            "byte_fallback": not pairs,
            "ignore_merges": pairs,
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": merges if pairs else [" ".join(pair) for pair in merges],
        },
    }
    return json.dumps(document, ensure_ascii=False, sort_keys=pairs).encode()


def gguf_value(value: object) -> tuple[int, bytes]:
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        elements = [gguf_value(element) for element in value]
        return 9, struct.pack("<IQ", elements[0][0], len(value)) + b"".join(data for _, data in elements)
    if isinstance(value, bool):
        return 7, struct.pack("<?", value)
    return (6, struct.pack("<f", value)) if isinstance(value, float) else (5, struct.pack("<i", value))


def gguf_file(model: str, space: str, **more: object) -> bytes:
    keys = {
        "model": model,
        "tokens": ["<unk>", "<s>", "a", "b", space, "ab", space + "ab", "<0x0A>", "<x>"],
        "token_type": [2, 3, 1, 1, 1, 1, 1, 6, 4],
        "bos_token_id": 1,
        "unknown_token_id": 0,
        "add_bos_token": True,
    } | more
    data = b"GGUF" + struct.pack("<IQQ", 3, 0, len(keys))
    for key, value in keys.items():
        tag, encoded = gguf_value(value)
        data += gguf_value(f"tokenizer.ggml.{key}")[1] + struct.pack("<I", tag) + encoded
    return data


def write(folder: Path) -> None:
    pattern = r"(?i:'s|'t)|[^\r\n\p{L}]?\p{L}+|\p{N}{1,3}+| ?[^\s\w[.,]]++|\b\u0041|\s+(?!\S)|\s*?$"
    byte_level: list[object] = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
        {"type": "Digits", "individual_digits": True},
        {"type": "ByteLevel", "add_prefix_space": True, "use_regex": True},
    ]
    legacy: list[object] = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    cleaning: list[object] = [{"type": "NFKD"}, {"type": "Lowercase"}, {"type": "Strip", "strip_right": True}]
    metaspace: list[object] = [
        {"type": "Punctuation", "behavior": "MergedWithNext"},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True},
    ]
    seeds = {
        "byte_level": tokenizer_json("Ġ", [{"type": "NFC"}], byte_level, pairs=True),
        "legacy": tokenizer_json("▁", legacy, [], pairs=False),
        "metaspace": tokenizer_json("▁", cleaning, metaspace, pairs=False),
        "gguf_gpt2": gguf_file("gpt2", "Ġ", pre="qwen2", merges=["a b", "Ġ ab"]),
        "gguf_llama": gguf_file("llama", "▁", scores=[-float(index) for index in range(9)]),
        "gguf_gemma4": gguf_file("gemma4", "▁", merges=["a b", "▁ ab"], add_space_prefix=False),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, seed in seeds.items():
        (folder / name).write_bytes(seed + SEPARATOR + TEXT)
