"""Random weights in any GGUF type, made without quantizing: random bytes under scales of a sensible size."""

import dataclasses
import enum
import functools
from typing import Any, cast

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

Blocks = NDArray[np.uint8]  # A block in each row.
Scales = NDArray[np.float64]


@dataclasses.dataclass
class PlainCodes:
    """Blocks of an f16 scale and 16 bytes, which hold each weight's choice of a level in turn."""

    levels: tuple[int, ...]

    def dequantize(self, rows: NDArray[np.uint8]) -> NDArray[np.float32]:
        blocks = rows.reshape(-1, 18)
        codes = blocks[:, 2:, None] >> np.arange(0, 8, len(self.levels) // 2) & len(self.levels) - 1
        values = np.array(self.levels, np.float32)[codes] * blocks.view(np.float16)[:, :1, None]
        return cast(NDArray[np.float32], values.reshape(*rows.shape[:-1], -1))


# The gguf package's releases lag llama.cpp: they lack Q2_0, and cannot decode Q1_0. Where it has its own, those stay.
NewerType = enum.IntEnum("NewerType", {"Q2_0": 42})
Q2_0 = cast(Type, NewerType.Q2_0)
gguf.GGML_QUANT_SIZES.setdefault(Q2_0, (64, 18))
gguf.quants._type_traits.setdefault(Type.Q1_0, cast(Any, PlainCodes((-1, 1))))
gguf.quants._type_traits.setdefault(Q2_0, cast(Any, PlainCodes((-1, 0, 1, 2))))

FLOAT_TYPES = (Type.F32, Type.F16, Type.BF16)
# Where a block keeps its f16 scale, in bytes.
SCALE_AT = {
    **dict.fromkeys((Type.Q1_0, Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.Q8_0, Type.Q4_K, Type.Q5_K), 0),
    **dict.fromkeys((Type.IQ1_S, Type.IQ2_XXS, Type.IQ2_XS, Type.IQ2_S, Type.IQ3_XXS, Type.IQ3_S), 0),
    **dict.fromkeys((Type.IQ4_NL, Type.IQ4_XS, Q2_0), 0),
    Type.Q2_K: 80,
    Type.Q3_K: 108,
    Type.Q6_K: 208,
    Type.TQ1_0: 52,
    Type.TQ2_0: 64,
}
WITH_MINIMUM = (Type.Q4_1, Type.Q5_1, Type.Q2_K, Type.Q4_K, Type.Q5_K)  # A second f16 follows the scale.
TYPES = (*FLOAT_TYPES, *SCALE_AT, Type.IQ1_M, Type.MXFP4, Type.NVFP4)


def random_codes(count: int, kind: Type, rng: np.random.Generator) -> Blocks:
    size = count * gguf.GGML_QUANT_SIZES[kind][1]
    blocks = rng.integers(0, 2**64, -(-size // 8), np.uint64).view(np.uint8)[:size].reshape(count, -1)
    if kind == Type.TQ2_0:
        blocks &= ~((blocks & 0x55) << 1)  # The code 3 is not ternary.
    return blocks


def set_scales(blocks: Blocks, kind: Type, scales: Scales, minimum_per_scale: float = 0) -> None:
    if kind == Type.MXFP4:
        blocks[:, 0] = 127 + np.rint(np.log2(np.abs(scales)))
    elif kind == Type.NVFP4:
        blocks[:, :4] = gguf.quants.NVFP4.fp32_to_ue4m3(np.abs(scales)).clip(1)[:, None]
    elif kind == Type.IQ1_M:  # The scale is spread over the top nibbles of the last four words.
        words, bits = blocks.view(np.uint16), scales.astype(np.float16).view(np.uint16)
        for nibble in range(4):
            words[:, nibble - 4] = words[:, nibble - 4] & 0x0FFF | bits >> 4 * nibble << 12
    else:
        halves = blocks.view(np.float16)
        halves[:, SCALE_AT[kind] // 2] = scales
        if kind in WITH_MINIMUM:
            halves[:, SCALE_AT[kind] // 2 + 1] = scales * minimum_per_scale


@functools.cache
def calibration(kind: Type) -> tuple[float, float]:
    """The deviation of random blocks at a scale of 1, and the minimum that centres them on zero."""
    blocks = random_codes(1024, kind, np.random.default_rng(0))

    def values(minimum: float) -> NDArray[np.float32]:
        set_scales(blocks, kind, np.ones(len(blocks)), minimum)
        return gguf.dequantize(blocks, kind)

    minimum = float(values(0).mean() / (values(0) - values(1)).mean()) if kind in WITH_MINIMUM else 0
    return float(np.sqrt(np.square(values(minimum)).mean())), minimum


def random_weights(count: int, kind: Type, deviation: float, rng: np.random.Generator) -> bytes:
    """`count` weights, a whole number of blocks, with a mean of zero."""
    if kind in FLOAT_TYPES:
        return gguf.quantize(rng.standard_normal(count, dtype=np.float32) * deviation, kind).tobytes()
    blocks = random_codes(count // gguf.GGML_QUANT_SIZES[kind][0], kind, rng)
    unit, minimum = calibration(kind)
    scales = rng.uniform(0.75, 1.25, len(blocks)) * (deviation / unit)
    if kind not in WITH_MINIMUM:
        scales *= rng.choice([-1, 1], len(blocks))  # Some types' codes are lopsided.
    set_scales(blocks, kind, scales, minimum)
    return blocks.tobytes()
