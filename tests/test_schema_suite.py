"""The grammar and the validator on the JSON Schema Test Suite, and the validator on what the suite lacks."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from fuzz_seeds.request_seeds import record
from notations import play_call


@pytest.fixture(scope="module")
def groups():
    folder = Path(os.environ.get("PLIMSOLL_SCHEMA_SUITE", "/usr/share/json-schema-test-suite/tests/draft7"))
    if not folder.is_dir():
        pytest.skip("NOT TESTED: set PLIMSOLL_SCHEMA_SUITE to one draft's folder of the JSON Schema Test Suite")
    paths = sorted(folder.glob("*.json"))
    return [group | {"file": path.stem} for path in paths for group in json.loads(path.read_text(encoding="utf-8"))]


@pytest.fixture(scope="module")
def fault_of(build_dir):
    program = build_dir / "validator_driver"
    if not program.is_file():
        pytest.skip(f"NOT TESTED: {program} is absent; `make test` builds it")
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def check(schema, value):
            print(json.dumps(schema), json.dumps(value), sep="\n", file=process.stdin, flush=True)
            line = process.stdout.readline()
            assert line, "the validator has died"
            return line.strip()

        yield check
    assert process.returncode == 0


def as_parameter(schema):
    """With an `$id`, its references still start from itself."""
    return record(value={"$id": "https://example.com/value"} | schema if isinstance(schema, dict) else schema)


def disagrees_by_design(group):
    """Formats are enforced, and a keyword counts even beside a `$ref` or outside the schema's vocabulary."""
    return group["file"] in ("format", "vocabulary") or "sibling" in group["description"]


@pytest.mark.parametrize("strict", [False, True])
def test_valid_instances_can_be_written_and_if_strict_no_others(scripted, groups, strict):
    accepted, valid, unwritable, wrongly_written = 0, 0, [], []
    for group in groups:
        schema = as_parameter(group["schema"])
        if play_call(scripted, "json", schema, {}, strict=strict)["status"] == 400:
            assert strict or not any(case["valid"] for case in group["tests"]), group["description"]
            continue
        accepted += 1
        for case in group["tests"]:
            if not case["valid"] and not strict:
                continue
            is_written = not play_call(scripted, "json", schema, {"value": case["data"]}, strict=strict)["overruled"]
            valid += case["valid"]
            if is_written != case["valid"]:
                (wrongly_written if is_written else unwritable).append((group, case["description"]))
    print(f"{accepted} of {len(groups)} schemas accepted; {valid - len(unwritable)} of {valid} valid instances written")
    assert accepted > len(groups) / 2
    assert len(unwritable) <= 0.02 * valid
    assert [each for each in unwritable + wrongly_written if not disagrees_by_design(each[0])] == []


def test_the_validator_agrees_unless_it_cannot_tell(groups, fault_of):
    agreed = count = 0
    for group in groups:
        text = json.dumps(group["schema"])
        may_miss = any(word in text for word in ("localhost:1234", '"$ref": "http', "$dynamicRef", "$recursiveRef"))
        may_miss |= "division = inf" in group["description"] or "p{Letter}" in text  # PCRE2 knows only \p{L}.
        for case in group["tests"]:
            fault = fault_of(group["schema"], case["data"])
            agrees = (not fault) == case["valid"]
            agreed, count = agreed + agrees, count + 1
            assert agrees or disagrees_by_design(group) or (may_miss and not fault), (group, case, fault)
    print(f"the validator agrees on {agreed} of {count} instances")


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"multipleOf": 0.01}, [0.07, 19.99, 1234567.89, 35 * 0.01], [0.075, 1234567.891]),
        ({"type": "integer", "minimum": 0}, [2**64 - 1, 10**30, 1.0], [-1, 1.5]),
        ({"uniqueItems": True}, [[2**60, 2**60 + 1]], [[1, 1.0], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]]),
        ({"minLength": 2}, ["\0\0"], ["😀"]),
        ({"pattern": r"^\p{L}+(?<!x)\s\u0021$"}, ["é\u00a0!"], ["x !", "1 !", "a !\n"]),
        ({"format": "email", "maxLength": 9}, ["a@b.c"], ["a", "aaaaaa@b.c"]),
        ({"properties": {"title": {"const": {"title": "a"}}}}, [{"title": {"title": "a"}}], [{"title": {}}]),
    ],
)
def test_the_validator_is_exact_where_libraries_slip(fault_of, schema, valid, invalid):
    assert [value for value in valid + invalid if not fault_of(schema, value)] == valid


def test_a_fault_has_the_path_of_the_value_and_of_the_keyword(fault_of):
    item = record(tags={"type": "array", "uniqueItems": True})
    schema = record(items={"items": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Item"}]}}) | {
        "$defs": {"Item": item}
    }
    fault = fault_of(schema, {"items": [None, {"tags": [1]}, {"tags": [1, 1]}]})
    assert "/items/2/tags breaks #/$defs/Item/properties/tags/uniqueItems" in fault


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(50)} | {"d50": {}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"$ref": "#"}, 1),
        ({"not": {"$ref": "other.json"}}, 1),
        ({"$defs": DOUBLING, "$ref": "#/$defs/d0"}, 1),
        ({"not": {"pattern": "^(a|aa)+$"}}, "a" * 200 + "b"),
        ({"not": {"pattern": "[ab]*[cd]"}}, "a" * 200_000),
        ({"pattern": "("}, "a"),
        ({"items": {"$ref": "#"}}, json.loads("[" * 300 + "]" * 300)),
        ({"uniqueItems": True}, list(range(15000))),
        ({"required": True, "minProperties": "a", "type": "dict", "$ref": 1}, {}),
    ],
    ids=range(9),
)
def test_what_the_validator_cannot_decide_is_no_fault(fault_of, schema, value):
    assert fault_of(schema, value) == ""
