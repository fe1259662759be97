"""JSON schemas while sampling, judged by the jsonschema package."""

import datetime
import enum
import itertools
import json
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

from fuzz_seeds.request_seeds import SCHEMAS, record
from notations import NOTATIONS, can_call, play_call
from scripted import QUESTION, calls_of, schema_format, tool


def validator(schema):
    return jsonschema.Draft202012Validator(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)


def random_answers(scripted, schema, count):
    played = [
        scripted.chat(model={"seed": n}, response_format=schema_format(schema, strict=True), max_tokens=3000)
        for n in range(count)
    ]
    answers = [each["message"]["content"] for each in played if each["finish_reason"] == "stop"]
    assert len(answers) > count / 2
    return answers


def is_allowed(scripted, schema, text):
    body = {"messages": QUESTION, "response_format": schema_format(schema, strict=True)}
    played = scripted.play(body | {"max_tokens": len(text.encode()) + 1}, text)
    assert played["status"] == 200, played["reply"]
    return not played["overruled"]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_random_model_writes_only_valid_answers(scripted, schema):
    for answer in random_answers(scripted, schema, 12):
        value = json.loads(answer)
        validator(schema).validate(value)
        for layout in ({"indent": 2, "ensure_ascii": False}, {"separators": (",", ":")}):
            assert is_allowed(scripted, schema, json.dumps(value, **layout))


NUMBERS = ["0", "1", "-1", "9", "10", "11", "99", "100", "101", "-10", "-11", "-100", "12345", "0.5", "-0.5", "0.25"]
NUMBERS += ["0.249", "0.251", "9.99", "10.0", "10.001", "-10.5", "99.5", "99.49", "0.000000000001"]
NUMBERS += ["-0", "-0.0", "1e1", "1E+2", "1e-05", "2.5e-1", "0.25e0", "995e-1", "9.95e1", "1.05e1", "-1.0e1", "5e-324"]
NUMBERS += ["0.30000000000000004", "1.2345678E7", "1e308", "1.7976931348623157e+308", "9" * 60, "-" + "9" * 60]
NUMBERS += [str(2**63 + step) for step in (-2, -1, 0)]


@pytest.mark.parametrize(
    "bounds",
    [
        {},
        {"minimum": 0},
        {"maximum": 2**63 - 1},
        {"exclusiveMinimum": 2**63 - 2, "exclusiveMaximum": 2**64 - 1},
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
        ({"format": "date", "pattern": r"^\d{4}-\d\d-\d[04]$"}, ['"9262-56-74"', '"2024-02-20"', '"2024-02-21"']),
        ({"pattern": "^a+b+$", "minLength": 3, "maxLength": 4}, ['"ab"', '"aab"', '"abbb"', '"aabbb"']),
        ({"pattern": "^(ab)+c*$", "minLength": 70, "maxLength": 900}, [f'"{"ab" * n}c"' for n in (34, 35, 449, 450)]),
        ({"allOf": [{"pattern": "a"}, {"pattern": "b$"}]}, ['"ab"', '"ba"', '"b"']),
        ({"pattern": r"^(?=.*\d)(?!.*\.\.).{3,}$"}, ['"a.1"', '"a..1"', '"abc"', '"1"']),
        ({"pattern": "(^a|b$)c?"}, ['"ax"', '"xb"', '"xa"', '"bx"']),
        ({"pattern": "^[/é😀a]+{$"}, [r'"\/\u00E9\ud83d\ude00\u0061{"', r'"\u00e8{"', r'"\ud83d\ude01{"']),
        ({"enum": ["a/é", "bb", "c"], "pattern": "^[ab]"}, [r'"a\/\u00e9"', '"a/é"', '"bb"', '"c"']),
        ({"format": "ipv4"}, ['"10.0.255.1"', '"10.0.256.1"', '"1.2.3"']),
    ],
)
def test_a_string_allows_exactly_its_texts(scripted, schema, texts):
    schema = {"type": "string"} | schema
    for text in texts:
        assert is_allowed(scripted, schema, text) == validator(schema).is_valid(json.loads(text)), text


# Valid and invalid texts by RFC 3339, 5321, 1123, 4291, 3986 and 9562.
FORMATS = {
    "uri": (
        ["http://localhost:3000/api", "postgres://u:p@10.0.0.1:5432/db?x=%2f#y", "file:///etc/hosts", "mailto:a@b.c"]
        + ["HTTP://[::ffff:1.2.3.4]/a;b(c)", "urn:isbn:0451450523", "https://example.com?q=a+b", "s3://b/" + "k" * 900],
        ["//example.com", "http://a b", "http://a/%zz", "http://[::g]/"],
    ),
    "email": (
        ["John.O'Neil+tag@Mail.Example.COM", "root@localhost", '"a b"@c.d', "a@[IPv6:::1]", "a.b.c.d@xn--p1ai.x1"],
        ["a..b@c.d", "a@-b.c", "a"],
    ),
    "hostname": (["localhost", "A-1.b.c.d.e.f.g", "a" * 63], ["a" * 64, "-a", "a_b", ".".join(["a" * 50] * 5)]),
    "ipv6": (["::", "::2", "FE80::1:2:3:4:5", "1:2:3:4:5:6:7::", "::ffff:10.0.0.1"], ["1::2::3", "1:2:3:4:5:6:7"]),
    "uuid": (["123E4567-E89B-12D3-A456-426614174000"], ["123e4567e89b12d3a456426614174000"]),
    "date-time": (
        ["2016-12-31T23:59:60Z", "2024-01-02t03:04:05.123456789z", "1990-12-31T15:59:60-08:00"],
        ["2024-01-02T03:04:60Z", "2024-01-02T24:00:00Z"],
    ),
    "duration": (["P1Y2M3DT4H5M6S", "P1M", "PT86400S", "P2W"], ["P", "PT", "P1H"]),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("lengths", [{}, {"maxLength": 2083}])
def test_a_format_takes_what_its_rfc_takes(scripted, name, lengths):
    valid, invalid = FORMATS[name]
    schema = {"type": "string", "format": name} | lengths
    assert [text for text in valid + invalid if is_allowed(scripted, schema, json.dumps(text))] == valid


NUMBER = {"type": "integer"}
OBJECTS = [
    {"patternProperties": {"^a": NUMBER}, "additionalProperties": False},
    {"patternProperties": {"^a": NUMBER, "b": {"minimum": 2}}, "properties": {"ab": {"maximum": 2}}},
    {"properties": {"a": {"type": "string"}}, "additionalProperties": NUMBER},
    {"properties": {"a": NUMBER, "é": False}, "required": ["b"]},
    {"properties": {"ab": {}}, "propertyNames": {"maxLength": 1}},
    {"propertyNames": {"enum": ["a", "é"]}, "minProperties": 1},
    {"properties": {"a": {}, "b": {}}, "required": ["b"], "minProperties": 2, "maxProperties": 2},
    {"allOf": [{"properties": {"a": {}}, "additionalProperties": False}, {"properties": {"a": NUMBER, "b": {}}}]},
    {"enum": [{"a": 1, "b": "x"}, {"é": 2.0}]},
]


@pytest.mark.parametrize("schema", OBJECTS)
def test_an_object_allows_exactly_its_members(scripted, schema):
    members = [("a", 1), ("a", "x"), ("b", "x"), ("ab", 2), ("ab", 3), ("é", 2)]
    for count in range(4):
        for chosen in list(itertools.permutations(members, count))[:: 1 if count < 3 else 7]:
            value = dict(chosen)
            assert can_call(scripted, "json", schema, value, strict=True) == validator(schema).is_valid(value), value


READ = record(path={"type": "string"}, count=NUMBER, range=record(first=NUMBER, last=NUMBER))
READ["properties"]["start"] = NUMBER


@pytest.mark.parametrize("notation", NOTATIONS)
def test_arguments_come_in_any_order_but_once_each(scripted, notation):
    members = [("path", "it's"), ("start", 10), ("count", 5), ("range", {"last": 2, "first": 1})]
    for order in itertools.permutations(members):
        assert can_call(scripted, notation, READ, dict(order))
    assert not can_call(scripted, notation, READ, dict(members[1:]))
    assert not can_call(scripted, notation, READ, [*members, ("start", 11)])
    assert not can_call(scripted, notation, READ | {"additionalProperties": True}, [*members, ("start", 11)])
    assert can_call(scripted, notation, READ | {"additionalProperties": True}, {"starts": 11} | dict(members))


@pytest.mark.parametrize("notation", NOTATIONS)
def test_hundreds_of_arguments_come_in_any_order(scripted, notation):
    names = [f"p{n}" for n in range(200)]
    schema = record(**dict.fromkeys(names, NUMBER))
    assert can_call(scripted, notation, schema, dict.fromkeys(reversed(names), 1), strict=True)
    assert not can_call(scripted, notation, schema, dict.fromkeys(names[:150] + names[151:], 1), strict=True)


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("rules", [{}, {"maxLength": 99}, {"pattern": "b"}])
def test_a_string_may_hold_the_tags_of_its_notation(scripted, notation, rules):
    schema = record(text={"type": "string"} | rules, size=NUMBER)
    assert can_call(scripted, notation, schema, {"text": "a <b> </parameter> and </arg_value>\n.", "size": 1})
    assert not can_call(scripted, notation, schema, {"text": "b", "size": "many"})


@pytest.mark.parametrize("notation", NOTATIONS)
def test_a_line_break_of_the_notation_is_not_counted_in_a_string(scripted, notation):
    schema = record(text={"type": "string", "minLength": 1, "maxLength": 2})
    assert [can_call(scripted, notation, schema, {"text": "x" * n}) for n in range(4)] == [False, True, True, False]


@pytest.mark.parametrize("notation", NOTATIONS)
def test_a_tool_without_parameters_is_closed_only_if_strict(scripted, notation):
    assert can_call(scripted, notation, None, {}, strict=True)
    assert can_call(scripted, notation, None, {"zone": "UTC"})
    assert not can_call(scripted, notation, None, {"zone": "UTC"}, strict=True)


@pytest.mark.parametrize(
    "script",
    [
        "Calls start with <tool_call> and end with its closer.",
        'Like so:\n```\n<tool_call>\n{"name": "other", "arguments": 1}\n</tool_call>\n```\nSee?',
        'Or:\n~~~\n<tool_call>{"name": "a"}\n~~~\n> <tool_call>{"name": "b"}\n\n    <tool_call>{"name": "c"}\n~``',
        'Or `<tool_call>{"name": "other"}`.',
        '<tool_call>{"name":"loose","arguments":{"b":[1,1],"extra":2,"a":"x"}}</tool_call>\nDone.',
    ],
)
def test_a_strict_tool_alters_neither_text_nor_the_calls_of_others(scripted, script):
    loose = {"properties": {"a": {"type": "str"}, "b": {"not": {"const": 1}}, "c": {"type": "null", "required": True}}}
    tools = [tool("exact", READ, strict=True), tool("loose", loose)]
    model = NOTATIONS["json"].model
    played = scripted.chat(script, model=model, tools=tools)
    assert not played["overruled"]
    assert calls_of(played) == calls_of(scripted.chat(script, model=model, tools=tools[1:]))


def test_a_strict_tool_is_still_enforced_after_quoted_code(scripted):
    script = '```\n`\n```\n`a` <tool_call>\n{"name": "exact", "arguments": {}}\n</tool_call>'
    body = {"messages": QUESTION, "tools": [tool("exact", READ, strict=True)], "max_tokens": len(script)}
    assert scripted.play(body, script, **NOTATIONS["json"].model)["overruled"]


def test_what_sampling_leaves_open_is_checked_afterwards(scripted):
    schema = record(tags={"type": "array", "uniqueItems": True})
    answer = scripted.play({"messages": QUESTION, "response_format": schema_format(schema)}, '{"tags": [1, 1]}')
    call = play_call(scripted, "qwen", schema, {"tags": [1, 1]})
    for played in (answer, call):
        assert not played["overruled"]
        assert "/tags breaks #/properties/tags/uniqueItems" in json.loads(played["reply"])["error"]["message"]


def test_required_keys_of_an_answer_keep_their_order(scripted):
    schema = {"properties": {"why": NUMBER, "note": NUMBER, "answer": NUMBER}, "required": ["answer", "why"]}
    for keys in itertools.permutations(["why", "note", "answer", "other"]):
        text = json.dumps(dict.fromkeys(keys, 1))
        is_in_order = keys.index("why") < keys.index("answer")
        assert is_allowed(scripted, schema | {"additionalProperties": True}, text) == is_in_order
        assert not is_allowed(scripted, schema, text)


def test_white_space_is_free_but_bounded(scripted):
    schema = record(a={"type": "array"}, b={"const": [1, {"c": 2}]})
    assert is_allowed(scripted, schema, '\n{\r\n\t"a" : [ ] ,\n\n  "b":  [1 , { "c": 2 }] }\n')
    for blank in " \n":
        assert not is_allowed(scripted, schema, '{"a":' + blank * 200 + '[],"b":[1,{"c":2}]}')


def test_a_schema_too_large_for_a_grammar_is_refused_only_if_strict(scripted):
    words = [f"{n * 7919 % 10007:05}" * 8 for n in range(2000)]
    schema = record(word={"enum": words}, size=NUMBER)
    body = {"prompt": "Hello", "max_tokens": 99}
    error = scripted.refusal(body | {"response_format": schema_format(schema, strict=True)}, "/v1/completions")
    assert "too large" in error["message"]
    for size, is_overruled in ((1, False), ("1", True)):
        script = json.dumps({"word": words[5], "size": size})
        played = scripted.play(body | {"response_format": schema_format(schema)}, script, "/v1/completions")
        assert (played["status"], played["overruled"]) == (200, is_overruled)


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
    place: tuple[float, bool]
    scores: dict[Size, float]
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
        ("patternProperties", {"patternProperties": {r"(a)\1": {}}}),
        ("dependentRequired", {"dependentRequired": {"a": ["b"]}}),
        ("multipleOf", {"type": "number", "multipleOf": 0.1}),
        ("multipleOf", {"type": "integer", "multipleOf": 3}),
        ("minProperties", {"type": "object", "minProperties": 2}),
        ("oneOf", {"oneOf": [{"type": "integer"}, {"type": "number"}]}),
        ("pattern", {"type": "string", "pattern": "(?=a)b"}),
        ("pattern", {"type": "string", "pattern": r"(a)\1"}),
        ("pattern", {"type": "string", "pattern": "a.{20}$", "format": "email"}),
        ("$ref", {"$ref": "other.json"}),
        ("$ref", {"$ref": "#/$defs/missing"}),
        ("$ref", {"$ref": "#/properties/field"}),
        ("type", {"type": "text"}),
    ],
)
def test_what_cannot_be_enforced_is_refused_with_its_path(scripted, keyword, schema):
    error = scripted.refusal(
        {"messages": QUESTION, "response_format": schema_format(record(field=schema), strict=True)}
    )
    assert f"`{keyword}` at #/properties/field " in error["message"]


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
