"""The readers and decoders against files written by the gguf and safetensors packages.

Each test writes a model and what should be found in it, and has src/formats/reference_test.cc compare the two.
"""

import json
import os
import subprocess

import gguf
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import random_blocks

Type = gguf.GGMLQuantizationType
DECODED = random_blocks.TYPES
TORCH_TYPES = [
    torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32, torch.uint64,
    torch.int64, torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu, torch.float16, torch.bfloat16,
    torch.float32, torch.float64, torch.complex64,
]  # fmt: skip


class Case:
    def __init__(self, folder, program):
        self.folder = folder
        self.program = program
        self.model = folder / "model"
        self.lines = []
        (folder / "values").mkdir()

    def expect(self, name, type_name, size, shape, values=None):
        self.lines.append(" ".join(map(str, [name, type_name, size, *shape])) + "\n")
        if values is not None:
            values.astype("<f4").tofile(self.folder / "values" / name)

    def check(self):
        (self.folder / "listing").write_text("".join(sorted(self.lines)))
        done = subprocess.run(
            [self.program, "--gtest_filter=Reference.MatchesThePythonPackages"],
            env=os.environ | {"PLIMSOLL_FORMATS_CASE": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0 and "[  PASSED  ] 1 test" in done.stdout, done.stdout + done.stderr


@pytest.fixture
def case(tmp_path, build_dir):
    program = build_dir / "formats_test"
    if not program.is_file():
        pytest.fail(f"{program} is missing; run `make test`, or configure with -DPLIMSOLL_TESTS=ON", pytrace=False)
    return Case(tmp_path, program)


def write_random_gguf(case, types, rows, blocks, alignment=None, **options):
    """Random bytes reach every bit of a block, subnormal and infinite scales included."""
    random = np.random.default_rng(7)
    case.model.mkdir()
    writer = gguf.GGUFWriter(case.model / "m.gguf", "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind in types:
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        stored = random.integers(0, 256, (rows, blocks * block_bytes), dtype=np.uint8)
        writer.add_tensor(kind.name, stored, raw_dtype=kind)
        with np.errstate(all="ignore"):
            values = gguf.dequantize(stored, kind) if kind in DECODED else None
        case.expect(kind.name, kind.name, stored.size, (rows, blocks * block_values), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def expect_safetensors(case, file):
    with safetensors.safe_open(file, "pt") as opened:
        for name in opened.keys():  # noqa: SIM118 (the handle is not iterable)
            tensor, dtype = opened.get_tensor(name), opened.get_slice(name).get_dtype()
            is_compared = dtype in ("F32", "F16", "BF16") and tensor.numel() < 2**18
            case.expect(name, dtype, tensor.nbytes, tensor.shape, tensor.float().numpy() if is_compared else None)


@pytest.mark.parametrize("kind", DECODED, ids=lambda kind: kind.name)
def test_decoded_values_equal_the_gguf_packages(case, kind):
    write_random_gguf(case, [kind], rows=41, blocks=101)  # Enough to reach every entry of each codebook.
    case.check()


def test_every_gguf_type_is_named_and_sized(case):
    # No file stores Q8_1, and the package still gives it the 40 bytes that it had before llama.cpp made it 36.
    write_random_gguf(case, [kind for kind in Type if kind != Type.Q8_1], rows=3, blocks=5, alignment=128)
    case.check()


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_split_gguf(case, small_first_shard):
    write_random_gguf(case, DECODED, rows=3, blocks=5, split_max_tensors=8, small_first_shard=small_first_shard)
    assert len(list(case.model.iterdir())) == 4 + small_first_shard
    case.check()


def test_sharded_safetensors_of_every_dtype(case):
    torch.manual_seed(7)
    case.model.mkdir()
    weight_map = {}
    for number in range(2):
        name = f"model-{number + 1:05}-of-00002.safetensors"
        tensors = {
            str(dtype): torch.randint(0, 2 if dtype == torch.bool else 256, (3, 40), dtype=torch.uint8).view(dtype)
            for dtype in TORCH_TYPES[number::2]
        }
        safetensors.torch.save_file(tensors, case.model / name, {"format": "pt"})
        expect_safetensors(case, case.model / name)
        weight_map |= dict.fromkeys(tensors, name)
    (case.model / "config.json").write_text("{}")
    (case.model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    case.check()


def test_published_safetensors(case, smollm2):
    case.model.symlink_to(smollm2)
    expect_safetensors(case, smollm2 / "model.safetensors")
    case.check()
