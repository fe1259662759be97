"""The precisions that a device can compute in."""

import enum
from dataclasses import dataclass

from . import _native
from ._record import Record


class Precision(enum.IntEnum):
    """Lowest first."""

    INT4 = 0
    INT8 = 1
    FP8 = 2
    BF16 = 3
    FP16 = 4
    FP32 = 5


_BITS = (4, 8, 8, 16, 16, 32)


@dataclass(frozen=True)
class ComputeCapability(Record):
    major: int
    minor: int


@dataclass(frozen=True, kw_only=True)
class PrecisionCapabilities(Record):
    """The default is `modern_gpu(8192)`. `supported` is by preference, and `vram_mb` is in MiB."""

    supported: tuple[Precision, ...] = (Precision.FP16, Precision.BF16, Precision.INT8, Precision.INT4, Precision.FP32)
    native: Precision = Precision.FP16
    int4_tensor_cores: bool = True
    int8_tensor_cores: bool = True
    vram_mb: int = 8192
    compute_capability: ComputeCapability | None = ComputeCapability(8, 6)

    @classmethod
    def modern_gpu(cls, mb: int = 8192) -> "PrecisionCapabilities":
        return cls(vram_mb=mb)

    @classmethod
    def legacy_gpu(cls, mb: int) -> "PrecisionCapabilities":
        return cls._without_tensor_cores(Precision.FP16, mb, ComputeCapability(6, 1))

    @classmethod
    def cpu(cls, mb: int) -> "PrecisionCapabilities":
        return cls._without_tensor_cores(Precision.INT8, mb, None)

    @classmethod
    def _without_tensor_cores(
        cls, preferred: Precision, mb: int, generation: ComputeCapability | None
    ) -> "PrecisionCapabilities":
        return cls(
            supported=(preferred, Precision.FP32),
            native=Precision.FP32,
            int4_tensor_cores=False,
            int8_tensor_cores=False,
            vram_mb=mb,
            compute_capability=generation,
        )

    @classmethod
    def detect(cls) -> "PrecisionCapabilities":
        """This machine's largest GPU, or else its CPU."""
        return cls.from_json(_native.call(_native.library.plimsoll_detect_precision))

    def supports(self, precision: Precision) -> bool:
        return precision in self.supported

    def best_supported(self, highest: Precision) -> Precision:
        """The highest supported precision that is not above `highest`, else `native`."""
        return max((each for each in self.supported if each <= highest), default=self.native)

    @staticmethod
    def estimate_vram(params: int, precision: Precision) -> int:
        """The weights' bytes, rounded up. A quick estimate: a plan counts everything."""
        return (params * _BITS[precision] + 7) // 8

    def fits_model(self, params: int, precision: Precision) -> bool:
        return self.supports(precision) and self.estimate_vram(params, precision) <= self.vram_mb << 20
