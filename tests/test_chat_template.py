"""Chat templates against Jinja2, as transformers sets it up."""

import json
import os
from pathlib import Path

import pytest
from jinja2 import TemplateError
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

from fuzz_seeds.template_seeds import CHAT_TEMPLATES, FAULTS, SNIPPETS

USAGE = 2
BAD_MODEL = 4
DEFAULTS = {"tools": None, "documents": None, "add_generation_prompt": False}

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": 'The weather in a "city", in °C or <°F>.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Its name"},
                    "unit": {"type": "string", "description": "The scale", "enum": ["C", "F"], "default": "C"},
                    "days": {"type": "array", "description": "From today", "items": {"type": "integer"}},
                    "area": {
                        "type": "object",
                        "description": "Around the centre",
                        "properties": {"radius": {"type": "number", "description": "In km", "minimum": 0.5}},
                        "required": ["radius"],
                        "additionalProperties": {"type": "number"},
                    },
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {"name": "now", "description": "The time.", "parameters": {"type": "object", "properties": {}}},
    },
]


def turn(role, content, **extra):
    return {"role": role, "content": content, **extra}


def call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


SYSTEM = turn("system", "Be brief.\n")
QUESTION = turn("user", "  What's the weather in Zürich, 東京 & <here>? 😀\n")
FOLLOW_UP = turn("user", "And tomorrow?")
WEATHER = call("abc123XYZ", "get_weather", {"city": "Zürich", "days": [0, 1], "area": {"radius": 2.0}, "wet": True})
CLOCK = call("def456XYZ", "now", {})
WEATHER_RESULT = turn("tool", '{"temperature": 21.5}', name="get_weather", tool_call_id="abc123XYZ")
CLOCK_RESULT = turn("tool", "12:00", name="now", tool_call_id="def456XYZ")
REASONING = {"reasoning_content": "Let me think.\n", "thinking": "Let me think.\n"}

CONVERSATIONS = {
    "user": {"messages": [QUESTION]},
    "system": {"messages": [SYSTEM, QUESTION], "enable_thinking": False},
    "turns": {"messages": [SYSTEM, QUESTION, turn("assistant", "Sunny."), FOLLOW_UP], "enable_thinking": True},
    "finished": {"messages": [QUESTION, turn("assistant", "Sunny.", **REASONING)], "add_generation_prompt": False},
    "reasoning": {"messages": [QUESTION, turn("assistant", "<think>\nHm.\n</think>\n\nSunny."), FOLLOW_UP]},
    "late_system": {"messages": [QUESTION, turn("assistant", "Sunny."), SYSTEM]},
    "parts": {"messages": [turn("user", [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}])]},
    "translation": {
        "messages": [turn("user", [{"type": "text", "text": "Hi", "source_lang_code": "en", "target_lang_code": "de"}])]
    },
    "functions": {"messages": [QUESTION], "functions": json.dumps(TOOLS), "datetime": "1 May 2024"},
    "tools": {"messages": [SYSTEM, QUESTION], "tools": TOOLS},
    "tool_call": {
        "messages": [QUESTION, turn("assistant", "", tool_calls=[WEATHER], **REASONING), WEATHER_RESULT],
        "tools": TOOLS,
    },
    "tool_calls": {
        "messages": [
            SYSTEM,
            QUESTION,
            turn("assistant", "Looking.", tool_calls=[WEATHER, CLOCK]),
            WEATHER_RESULT,
            CLOCK_RESULT,
            turn("assistant", "Warm."),
            FOLLOW_UP,
        ],
        "tools": TOOLS,
    },
    "tool_call_as_text": {
        "messages": [
            QUESTION,
            turn("assistant", None, tool_calls=[call("abc123XYZ", "get_weather", '{"city": "Bern"}')]),
            WEATHER_RESULT,
        ],
        "tools": TOOLS,
    },
}


def variables_for(name):
    return {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"} | CONVERSATIONS[name]


def reference(source, variables):
    """The text, or the exit status that stands for Jinja2's failure."""
    try:
        return _compile_jinja_template(source).render(**(DEFAULTS | variables))
    except Exception as error:
        return USAGE if type(error) is TemplateError else BAD_MODEL  # Only raise_exception throws the base class.


@pytest.fixture
def render(plimsoll, tmp_path):
    """The text or the exit status, for a template's source or a model's path."""

    def run(source, variables):
        (tmp_path / "variables.json").write_text(json.dumps(variables))
        arguments = [source]
        if isinstance(source, str):
            (tmp_path / "template.jinja").write_bytes(source.encode())
            arguments = ["--chat-template", tmp_path / "template.jinja"]
        done = plimsoll.run("template", *arguments, "--variables", tmp_path / "variables.json", "--json")
        return done.returncode or json.loads(done.stdout)["text"]

    return run


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
@pytest.mark.parametrize("source", SNIPPETS, ids=range(len(SNIPPETS)))
def test_snippet(render, source):
    expected = reference(source, variables_for("turns"))
    assert isinstance(expected, str)
    assert render(source, variables_for("turns")) == expected


@pytest.mark.parametrize("source", FAULTS)
def test_fault(render, source):
    assert reference(source, {}) == BAD_MODEL
    assert render(source, {}) == BAD_MODEL


@pytest.mark.parametrize("conversation", CONVERSATIONS)
@pytest.mark.parametrize("name", CHAT_TEMPLATES)
def test_chat_template(render, name, conversation):
    expected = reference(CHAT_TEMPLATES[name], variables_for(conversation))
    assert expected != BAD_MODEL
    assert render(CHAT_TEMPLATES[name], variables_for(conversation)) == expected


@pytest.mark.parametrize("conversation", ["user", "system", "turns", "finished", "tool_calls"])
def test_smollm2(render, smollm2, conversation):
    variables = {"add_generation_prompt": True} | CONVERSATIONS[conversation]
    options = {name: value for name, value in variables.items() if name != "messages"}
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    assert render(smollm2, variables) == tokenizer.apply_chat_template(variables["messages"], tokenize=False, **options)


def published_templates():
    folder = os.environ.get("PLIMSOLL_TEMPLATES")
    if not folder:
        reason = "NOT TESTED: set PLIMSOLL_TEMPLATES to a folder of *.jinja, such as llama.cpp's models/templates"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    paths = sorted(Path(folder).glob("*.jinja"))
    assert paths, f"PLIMSOLL_TEMPLATES names {folder}, which has no *.jinja"
    return [pytest.param(path, id=path.stem) for path in paths]


@pytest.mark.parametrize("path", published_templates())
def test_published_template(render, path):
    source = path.read_text(encoding="utf-8")
    rendered = 0
    for name in CONVERSATIONS:
        variables = variables_for(name)
        before = reference(source, variables)
        ours = render(source, variables)
        # Some templates print the time, which may tick between two renders.
        assert ours == (before if ours == before else reference(source, variables)), name
        rendered += isinstance(ours, str)
    if not rendered:
        pytest.skip(f"NOT TESTED: Jinja2 rejects every conversation with {path.name}, as Plimsoll does")
