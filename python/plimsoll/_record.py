"""The JSON round trip that the core types share, in the form that the C++ types and --json have."""

import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from ._errors import UsageError

R = TypeVar("R", bound="Record")


def _written(value: Any) -> Any:
    if isinstance(value, Record):
        return value.to_json()
    if isinstance(value, enum.Enum):
        return value.name
    return [_written(each) for each in value] if isinstance(value, tuple | list) else value


def _read(key: str, kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _read(key, arguments[0], value)
    if isinstance(origin, TypeVar) or (origin is typing.Literal and value in arguments) or type(value) is origin:
        return value
    if origin is float and type(value) is int:
        return float(value)
    if origin is tuple and isinstance(value, list):
        return tuple(_read(key, arguments[0], each) for each in value)
    if isinstance(origin, enum.EnumMeta) and isinstance(value, str) and value in origin.__members__:
        return origin[value]
    if isinstance(origin, type) and issubclass(origin, Record) and isinstance(value, Mapping):
        return origin.from_json(value)
    raise UsageError("bad_json", f'the JSON field "{key}" is missing or wrong; use JSON that Plimsoll wrote')


@functools.cache
def _field_types(record: type) -> dict[str, Any]:
    hints = typing.get_type_hints(record)
    return {field.name: hints[field.name] for field in dataclasses.fields(record)}


@dataclasses.dataclass(frozen=True)
class Record:
    def to_json(self) -> dict[str, Any]:
        return {field.name: _written(getattr(self, field.name)) for field in dataclasses.fields(self)}

    @classmethod
    def from_json(cls: type[R], json: Mapping[str, Any]) -> R:
        """Ignores fields that it does not know. Raises UsageError for one that is missing or of the wrong type."""
        record: type = cls
        return cls(**{key: _read(key, kind, json.get(key)) for key, kind in _field_types(record).items()})
