"""Schemas made by Pydantic, with values from hypothesis-jsonschema and judged by the jsonschema package."""

import datetime
import decimal
import enum
import ipaddress
import json
import pathlib
import uuid
from typing import Annotated, Any, Literal

import hypothesis
import jsonschema
import pydantic
import pytest
from hypothesis import strategies
from hypothesis_jsonschema import from_schema
from pydantic import Field

from notations import NOTATIONS, can_call, play_call
from scripted import QUESTION, calls_of, schema_format, tool


class Colour(str, enum.Enum):
    RED = "red"
    GREEN = "grün"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Point(pydantic.BaseModel):
    x: float
    y: float = 0


class Cat(pydantic.BaseModel, extra="forbid"):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=1, le=9)]


class Dog(pydantic.BaseModel, extra="allow"):
    kind: Literal["dog"]


class Tree(pydantic.BaseModel):
    children: list["Tree"] = []


# Each type with a value of it.
FIELDS = {
    "str": (str, 'a "b"\n/é😀'),
    "int": (int, -(10**20)),
    "float": (float, 1.5e-7),
    "bool": (bool, True),
    "bytes": (bytes, "abc"),
    "any": (Any, {"a": [1, None]}),
    "optional": (int | None, None),
    "union": (int | list[str], ["a"]),
    "literal": (Literal["a", "b/c", 3], "b/c"),
    "enum": (Colour, "grün"),
    "int_enum": (Level, 2),
    "positive_int": (pydantic.PositiveInt, 7),
    "bounded_int": (Annotated[int, Field(gt=-15, le=1200)], 1200),
    "bounded_float": (Annotated[float, Field(gt=0, lt=1)], 0.30000000000000004),
    "cents": (Annotated[float, Field(multiple_of=0.01)], 19.99),
    "fives": (Annotated[int, Field(multiple_of=5)], 1005),
    "decimal": (decimal.Decimal, "-0.50"),
    "money": (Annotated[decimal.Decimal, Field(max_digits=6, decimal_places=2)], "1234.50"),
    "short_str": (Annotated[str, Field(min_length=2, max_length=5)], "<é>"),
    "pattern": (Annotated[str, Field(pattern="^[a-z]+(-[a-z0-9]+)*$", max_length=12)], "a-b-c1"),
    "letters": (Annotated[str, Field(pattern=r"^\p{L}+$")], "Zoë"),
    "date": (datetime.date, "2024-02-29"),
    "datetime": (datetime.datetime, "2024-02-29T10:00:00.5+05:30"),
    "time": (datetime.time, "10:00:00Z"),
    "timedelta": (datetime.timedelta, "P1Y35DT1H0.5S"),
    "uuid": (uuid.UUID, "123E4567-E89B-12D3-A456-426614174000"),
    "uuid4": (pydantic.UUID4, "9f1c2a34-5b6d-4e7f-8a9b-0c1d2e3f4a5b"),
    "email": (Annotated[pydantic.EmailStr, Field(max_length=40)], "Ann.O'Neil@Example.org"),
    "http_url": (pydantic.HttpUrl, "http://localhost:3000/api"),
    "any_url": (pydantic.AnyUrl, "redis://:secret@[::1]:6379/0"),
    "ipv4": (ipaddress.IPv4Address, "10.0.0.1"),
    "ipv6": (ipaddress.IPv6Address, "::ffff:10.0.0.1"),
    "path": (pathlib.Path, "C:\\a b"),
    "secret": (pydantic.SecretStr, "hunter2"),
    "list": (Annotated[list[int], Field(min_length=1, max_length=3)], [1, 1]),
    "set": (set[str], ["b", "a"]),
    "frozenset": (frozenset[int], [2, 1]),
    "tuple": (tuple[int, str], [1, "a"]),
    "dict": (dict[str, int], {"a b": 1, "": 2}),
    "enum_keys": (dict[Colour, bool], {"grün": True, "red": False}),
    "pattern_keys": (dict[Annotated[str, Field(pattern="^x-")], int], {"x-a": 1}),
    "model": (list[Point], [{"y": 2, "x": 1}]),
    "tagged_union": (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog", "age": 3}),
    "recursive": (Tree, {"children": [{"children": [{}]}]}),
}
NOT_STRICT = {"cents", "fives", "letters", "set", "frozenset"}
# The generator knows no \p and no recursion, and finds too few strings by filtering.
NOT_GENERATED = {"letters", "recursive", "money", "decimal"}

QUICK = hypothesis.settings(
    max_examples=10,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.generate],
    suppress_health_check=list(hypothesis.HealthCheck),
)


def model_of(name):
    return pydantic.create_model("Answer", value=(FIELDS[name][0], ...))


def is_valid(schema, value):
    return jsonschema.Draft202012Validator(schema).is_valid(value)


def for_generator(schema):
    """In draft 7. Its patterns are Python's, whose `$` would also match before a last line break."""
    text = json.dumps(schema).replace('"prefixItems"', '"items"').replace("$defs", "definitions")
    return json.loads(text.replace('$"', '\\\\Z"'))


@pytest.mark.parametrize("name", FIELDS)
def test_a_common_field_is_answered_unchanged(scripted, name):
    model, value = model_of(name), {"value": FIELDS[name][1]}
    model.model_validate_json(json.dumps(value))
    schema = model.model_json_schema()
    played = scripted.chat(json.dumps(value), response_format=schema_format(schema, strict=False))
    assert (json.loads(played["message"]["content"]), played["finish_reason"]) == (value, "stop")
    for notation in NOTATIONS:
        played = play_call(scripted, notation, schema, value)
        assert not played["overruled"], notation
        # Between tags, a value that may be a string or a number does not say which it is.
        if name not in ("decimal", "money") or notation not in ("qwen", "glm"):
            assert calls_of(json.loads(played["reply"])["choices"][0]) == [("f", value)], notation

    strictly = play_call(scripted, "json", schema, value, strict=True)
    if name in NOT_STRICT:
        assert strictly["status"] == 400 and "#/properties/value" in strictly["reply"]
    else:
        assert not strictly["overruled"]


@pytest.mark.parametrize("name", sorted(FIELDS.keys() - NOT_GENERATED))
def test_every_valid_value_can_be_written_and_if_strict_no_other(scripted, name):
    schema = model_of(name).model_json_schema()
    strict = name not in NOT_STRICT
    formats = {"uuid": strategies.uuids().map(str)}
    if name in ("uuid4", "timedelta"):
        durations = strategies.timedeltas(min_value=datetime.timedelta(0))
        formats["duration"] = durations.map(lambda span: json.loads(pydantic.TypeAdapter(type(span)).dump_json(span)))
        formats["uuid4"] = strategies.uuids(version=4).map(str)
    others = strategies.sampled_from([sample for _, sample in FIELDS.values()] + [0, 1, 10, -15, 1201, "", [], {}])

    @QUICK
    @hypothesis.given(from_schema(for_generator(schema), custom_formats=formats), others)
    def check(value, other):
        hypothesis.assume(is_valid(schema, value))
        played = play_call(scripted, "json", schema, value, strict=strict)
        assert not played["overruled"] and "error" not in json.loads(played["reply"])
        for changed in ({"value": other}, {"other": other}):
            if strict and not is_valid(schema, changed):
                assert not can_call(scripted, "json", schema, changed, strict=True)

    check()


@pytest.mark.parametrize("name", sorted(FIELDS.keys() - NOT_STRICT))
def test_a_random_model_writes_only_valid_arguments(scripted, name):
    schema = model_of(name).model_json_schema()
    for part in (schema, *schema.get("$defs", {}).values()):
        if "properties" in part:
            part["additionalProperties"] = False  # Or it seldom comes to an end.
    checker = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)
    body = {"messages": QUESTION, "tools": [tool("f", schema, strict=True)], "tool_choice": "required"}
    finished = 0
    for seed in range(4):
        played = scripted.play(body | {"parallel_tool_calls": False, "max_tokens": 3000}, seed=seed)
        [choice] = json.loads(played["reply"])["choices"]
        if choice["finish_reason"] == "tool_calls":
            checker.validate(json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"]))
            finished += 1
    assert finished >= 2
