"""What a model needs, and where a generation's time went. The C++ headers describe each field."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from ._record import Record

T = TypeVar("T")


@dataclass(frozen=True)
class Observed(Record, Generic[T]):
    """A value with its `kind` and `source`, or else the `reason` why there is none. An unknown is never a zero."""

    status: Literal["available", "unsupported", "unavailable"]
    value: T | None = None
    kind: Literal["exact", "conservative", "observational", "estimated"] | None = None
    source: str | None = None
    reason: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_json().items() if value is not None}


_UNMEASURED: Observed[int] = Observed("unavailable", reason="not measured")


@dataclass(frozen=True, kw_only=True)
class ModelResourceProfile(Record):
    schema_version: int = 1
    path: str
    artifact_format: Literal["gguf", "safe_tensors"]
    model_family: str | None = None
    architecture: str | None = None
    tensor_count: int | None = None
    checkpoint_shards: int | None = None
    stored_tensor_bytes: Observed[int] = _UNMEASURED
    largest_stored_tensor_bytes: Observed[int] = _UNMEASURED
    materialized_parameter_bytes: Observed[int] = _UNMEASURED
    pinned_parameter_bytes: Observed[int] = _UNMEASURED
    largest_execution_group_bytes: Observed[int] = _UNMEASURED
    largest_adjacent_execution_groups_bytes: Observed[int] = _UNMEASURED
    expert_parameter_bytes: Observed[int] = _UNMEASURED
    lookup_table_bytes: Observed[int] = _UNMEASURED
    embedded_draft_layers: Observed[int] = _UNMEASURED

    @classmethod
    def unmeasured(cls, path: str, artifact_format: Literal["gguf", "safe_tensors"]) -> "ModelResourceProfile":
        return cls(path=path, artifact_format=artifact_format)


@dataclass(frozen=True, kw_only=True)
class PartProfile(Record):
    ms: float = 0.0
    bytes: int = 0
    operations: int = 0


@dataclass(frozen=True, kw_only=True)
class PhaseProfile(Record):
    tokens: int = 0
    gemm_attn: PartProfile = PartProfile()
    gemm_ffn: PartProfile = PartProfile()
    gemm_lm_head: PartProfile = PartProfile()
    attention: PartProfile = PartProfile()
    io_wait: PartProfile = PartProfile()
    other: PartProfile = PartProfile()
    expert_hits: int = 0
    expert_misses: int = 0


@dataclass(frozen=True, kw_only=True)
class GenerateProfile(Record):
    """The six parts cover both phases, and add up to `prefill_ms + decode_ms`."""

    prefill_ms: float = 0.0
    decode_ms: float = 0.0
    gemm_attn_ms: float = 0.0
    gemm_ffn_ms: float = 0.0
    gemm_lm_head_ms: float = 0.0
    attention_ms: float = 0.0
    io_wait_ms: float = 0.0
    other_ms: float = 0.0
    prefill: PhaseProfile = PhaseProfile()
    decode: PhaseProfile = PhaseProfile()
