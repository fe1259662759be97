"""JSON schemas while sampling, judged by the jsonschema package."""

import datetime
import enum
import json
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

from fuzz_seeds.request_seeds import SCHEMAS, record
from scripted import QUESTION, schema_format


def validator(schema):
    return jsonschema.Draft202012Validator(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)


def random_answers(scripted, schema, count):
    played = [
        scripted.chat(model={"seed": n}, response_format=schema_format(schema), max_tokens=3000) for n in range(count)
    ]
    answers = [each["message"]["content"] for each in played if each["finish_reason"] == "stop"]
    assert len(answers) > count / 2
    return answers


def is_allowed(scripted, schema, text):
    return not scripted.chat(text, response_format=schema_format(schema), max_tokens=len(text.encode()) + 1)[
        "overruled"
    ]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_random_model_writes_only_valid_answers(scripted, schema):
    for answer in random_answers(scripted, schema, 12):
        value = json.loads(answer)
        validator(schema).validate(value)
        if "format" not in json.dumps(schema) and "e" not in json.dumps(value):
            for layout in ({"indent": 2}, {"separators": (",", ":")}):
                assert is_allowed(scripted, schema, json.dumps(value, ensure_ascii=False, **layout))


NUMBERS = ["0", "1", "-1", "9", "10", "11", "99", "100", "101", "-10", "-11", "-100", "12345", "0.5", "-0.5", "0.25"]
NUMBERS += ["0.249", "0.251", "9.99", "10.0", "10.001", "-10.5", "99.5", "99.49", "0.000000000001"]


@pytest.mark.parametrize(
    "bounds",
    [
        {"minimum": 0},
        {"exclusiveMinimum": 0},
        {"exclusiveMaximum": 0},
        {"minimum": -10, "maximum": 10},
        {"exclusiveMinimum": -11, "exclusiveMaximum": 100},
        {"minimum": 0.25, "maximum": 99.5},
        {"exclusiveMinimum": 0.25, "exclusiveMaximum": 99.5},
        {"minimum": -100, "maximum": -0.5},
        {"minimum": -1e308, "maximum": 1e308},
    ],
)
@pytest.mark.parametrize("kind", ["integer", "number"])
def test_a_range_allows_exactly_its_numbers(scripted, kind, bounds):
    schema = {"type": kind} | bounds
    for text in NUMBERS:
        if (kind, text) != ("integer", "10.0"):
            assert is_allowed(scripted, schema, text) == validator(schema).is_valid(json.loads(text)), text


@pytest.mark.parametrize(
    ("schema", "texts"),
    [
        ({"maxLength": 2}, ['"ab"', '"abc"', '"é😀"', r'"\ud83d\ude00\n"', r'"\u00e9\\a"']),
        ({"pattern": "b+c"}, ['"abbcd"', '"bc"', '"ac"', '""']),
        ({"pattern": r"^[^\d\s]\w?$"}, ['"é"', '"1"', '" "', '"a_"', '"a-"', r'"\""', '"😀9"']),
        (
            {"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"},
            ['"-01.5"', '".5"', '"1."', '"-."', '""'],
        ),  # Pydantic's Decimal.
        ({"format": "date"}, ['"2024-02-29"', '"2023-02-29"', '"1900-02-29"', '"2000-02-29"', '"2023-04-31"']),
        ({"format": "ipv4"}, ['"10.0.255.1"', '"10.0.256.1"', '"1.2.3"']),
    ],
)
def test_a_string_allows_exactly_its_texts(scripted, schema, texts):
    schema = {"type": "string"} | schema
    for text in texts:
        assert is_allowed(scripted, schema, text) == validator(schema).is_valid(json.loads(text)), text


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    size: Size = pydantic.Field(description="Beside a $ref")


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friend: "Dog | None" = None


class Owner(pydantic.BaseModel):
    name: Annotated[str, pydantic.Field(pattern="^[a-z]+$", max_length=8)]
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    share: Annotated[float, pydantic.Field(gt=0, le=1)]
    born: datetime.date
    seen: datetime.datetime
    key: uuid.UUID
    home: pydantic.HttpUrl
    place: tuple[int, bool]
    scores: dict[Size, int]
    note: str | None = None


def test_what_pydantic_writes_is_what_it_reads(scripted):
    for answer in random_answers(scripted, Owner.model_json_schema(), 12):
        Owner.model_validate_json(answer)


def test_json_mode_gives_an_object(scripted):
    for seed in range(8):
        played = scripted.chat(model={"seed": seed}, response_format={"type": "json_object"})
        assert isinstance(json.loads(played["message"]["content"]), dict)


@pytest.mark.parametrize(
    ("keyword", "schema"),
    [
        ("not", {"not": {"type": "null"}}),
        ("if", {"if": {"type": "null"}, "then": False}),
        ("uniqueItems", {"type": "array", "uniqueItems": True}),
        ("contains", {"type": "array", "contains": {"type": "null"}}),
        ("patternProperties", {"patternProperties": {"^a": {}}}),
        ("dependentRequired", {"dependentRequired": {"a": ["b"]}}),
        ("multipleOf", {"type": "number", "multipleOf": 0.1}),
        ("multipleOf", {"type": "integer", "multipleOf": 3}),
        ("minProperties", {"type": "object", "minProperties": 2}),
        ("oneOf", {"oneOf": [{"type": "integer"}, {"type": "number"}]}),
        ("pattern", {"type": "string", "pattern": "(?=a)b"}),
        ("pattern", {"type": "string", "pattern": r"(a)\1"}),
        ("pattern", {"type": "string", "pattern": "^a+b+$", "maxLength": 4}),
        ("$ref", {"$ref": "other.json"}),
        ("$ref", {"$ref": "#/$defs/missing"}),
        ("$ref", {"$ref": "#/properties/field"}),
        ("type", {"type": "text"}),
        ("enum", {"enum": list(range(1001))}),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(scripted, keyword, schema):
    error = scripted.refusal({"messages": QUESTION, "response_format": schema_format(record(field=schema))})
    assert f"`{keyword}`" in error["message"]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 0.2, "maximum": 0.8},
        {"type": "string", "minLength": 3, "maxLength": 2},
        record(again={"$ref": "#"}),
        {"anyOf": [{"$ref": "#"}]},
        {"enum": []},
    ],
)
def test_a_schema_that_nothing_matches_is_refused(scripted, schema):
    assert "no value" in scripted.refusal({"messages": QUESTION, "response_format": schema_format(schema)})["message"]


def test_a_thought_may_come_first_and_is_held_to_its_budget(scripted):
    model = {"special_tokens": ["<think>", "</think>"]}
    answer_format = schema_format(record(ok={"type": "boolean"}))
    played = scripted.chat('<think>\nno JSON\n</think>\n\n{"ok": true}', model=model, response_format=answer_format)
    assert (played["message"]["reasoning_content"], played["message"]["content"]) == ("no JSON", '{"ok": true}')
    played = scripted.chat("<think>0246802468", model=model, response_format=answer_format, reasoning_budget=4)
    assert played["message"]["reasoning_content"] == "0246"
    assert json.loads(played["message"]["content"]).keys() == {"ok"}


def test_a_special_token_is_not_text_for_a_string(scripted):
    played = scripted.chat(
        '"<|user|>"',
        model={"special_tokens": ["<|user|>"]},
        response_format=schema_format({"type": "string"}),
        max_tokens=3,
    )
    assert played["overruled"]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/chat/completions", {"messages": QUESTION, "stop": ["\n", "b"]}),
        ("/v1/completions", {"prompt": "Hello", "stop": "b"}),
        ("/v1/messages", {"messages": QUESTION, "stop_sequences": ["b"]}),
    ],
)
def test_a_stop_string_does_not_cut_a_json_answer(scripted, path, fields):
    form = {"type": "json_schema", "schema": {"const": "abc"}}
    key = "output_format" if path == "/v1/messages" else "response_format"
    played = scripted.play(fields | {key: form, "max_tokens": 99}, '"abc"', path)
    assert played["status"] == 200 and json.dumps('"abc"') in played["reply"]
