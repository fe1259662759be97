"""Tool calls as real models write them, through the real server and the official clients."""

import json

import anthropic
import openai
import pytest

from scripted import CHAT, QUESTION, calls_of, tool
from servers import events

TEXT = {"type": "string", "description": "Text."}
SCHEMA = {"type": "object", "properties": {"path": TEXT, "content": TEXT}, "required": ["path", "content"]}
ASK = {"model": "any", "messages": QUESTION, "tools": [tool("write", SCHEMA)], "temperature": 0}
HI = [("write", {"path": "a.txt", "content": "hi"})]
GEMMA_HI = '<|tool_call>call:write{path:<|"|>a.txt<|"|>,content:<|"|>hi<|"|>}<tool_call|>'


def qwen(path, content, value_end="\n</parameter>"):
    parameters = f"<parameter=path>\n{path}\n</parameter>\n<parameter=content>\n{content}{value_end}"
    return f"<tool_call>\n<function=write>\n{parameters}\n</function>\n</tool_call>"


def streamed(server, body):
    """The text, the calls with their arguments' pieces, and how the stream ends."""
    text, calls, ending = "", [], None
    with server.open(CHAT, body | {"stream": True}) as response:
        for event in events(response):
            if "error" in event:
                return text, calls, event["error"]["code"]
            [choice] = event["choices"]
            text += choice["delta"].get("content") or ""
            for call in choice["delta"].get("tool_calls", []):
                if call["index"] == len(calls):
                    calls.append((call["function"]["name"], []))
                calls[call["index"]][1].append(call["function"].get("arguments", ""))
            ending = choice["finish_reason"] or ending
    return text, calls, ending


CASES = {
    "no opener": ("Qwen3-Coder", "I will.\n" + qwen("a.txt", "hi").removeprefix("<tool_call>\n"), "I will.", HI),
    "open thought": ("Qwen3.5-4B", "Let me write.\n\n" + qwen("a.txt", "hi"), "", HI),
    "Gemma's open thought": ("google-gemma-4-31B-it", "<|channel>thought\nLet me write." + GEMMA_HI, "", HI),
    "no end of a value": (
        "Qwen3-Coder",
        qwen("a.txt", "hi", "") + "\n" + qwen("b.txt", "yo"),
        "",
        [*HI, ("write", {"path": "b.txt", "content": "yo"})],
    ),
    "a tag in a value": (
        "Qwen3-Coder",
        qwen("a.txt", "End it with\n</parameter>\nalways."),
        "",
        [("write", {"path": "a.txt", "content": "End it with\n</parameter>\nalways."})],
    ),
    "stray recipient": (
        "openai-gpt-oss-120b",
        "<|channel|>commentary to=assistant<|channel|>commentary to=functions.write <|constrain|>json<|message|>"
        '{"path": "a.txt", "content": "hi"}<|call|>',
        "",
        HI,
    ),
    "trailing marker": ("google-gemma-4-31B-it", "Done.<channel|>", "Done.", []),
    "quoted": ("Qwen3-Coder", f"So:\n```\n{qwen('a', 'b')}\n```", f"So:\n```\n{qwen('a', 'b')}\n```", []),
    "drafted": ("Qwen3.5-4B", qwen("a", "b") + "\n</think>\n\nNo need.", "No need.", []),
}


@pytest.mark.parametrize("case", CASES)
def test_a_reply_is_the_same_streamed_and_not(saying, published, case):
    template, said, text, calls = CASES[case]
    server = saying(published(template), said, CHAT, ASK)
    [choice] = server.json(CHAT, ASK)["choices"]
    ending = "tool_calls" if calls else "stop"
    assert (choice["message"]["content"] or "", calls_of(choice), choice["finish_reason"]) == (text, calls, ending)
    whole = [
        (call["function"]["name"], call["function"]["arguments"]) for call in choice["message"].get("tool_calls", [])
    ]
    stream = streamed(server, ASK)
    assert (stream[0], [(name, "".join(pieces)) for name, pieces in stream[1]], stream[2]) == (text, whole, ending)


LONG = {"path": "a.txt", "content": 'a "line" é\n' * 33 + "end"}


def test_a_long_call_streams_in_each_api(saying, published):
    server = saying(published("Qwen3-Coder"), qwen(**LONG), CHAT, ASK)
    [(_, chat)] = streamed(server, ASK)[1]
    function = ASK["tools"][0]["function"]
    responses = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").responses
    with responses.stream(
        model="any", input="Hello", tools=[{"type": "function", **function}], temperature=0
    ) as stream:
        items = [event.delta for event in stream if event.type == "response.function_call_arguments.delta"]
    messages = anthropic.Anthropic(base_url=server.url, api_key="none").messages
    tools = [{"name": "write", "description": function["description"], "input_schema": SCHEMA}]
    with messages.stream(
        model="any", messages=QUESTION, tools=tools, max_tokens=999, extra_body={"temperature": 0}
    ) as stream:
        blocks = [event.partial_json for event in stream if event.type == "input_json"]
    for pieces in (chat, items, blocks):
        assert json.loads("".join(pieces)) == LONG
        assert max(map(len, pieces)) < 20


@pytest.mark.parametrize(("limit", "ending"), [({"max_tokens": 150}, "length"), ({}, "malformed_tool_call")])
def test_a_call_that_breaks_off_is_never_closed(saying, published, limit, ending):
    said = qwen(**LONG)[:200]
    server = saying(published("Qwen3-Coder"), said, CHAT, ASK)
    _, [(_, pieces)], streamed_ending = streamed(server, ASK | limit)
    assert streamed_ending == ending
    with pytest.raises(json.JSONDecodeError):
        json.loads("".join(pieces))
    message = server.json(CHAT, ASK | limit)["choices"][0]["message"]
    assert "tool_calls" not in message
    assert len(message["content"]) > 130
    assert said.startswith(message["content"])


def test_a_continued_answer_may_close_its_code_block_and_then_call(scripted, published):
    messages = [*QUESTION, {"role": "assistant", "content": "So:\n```py\nx ="}]
    model = {"template": published("Qwen3-Coder")}
    said = " 1\n```\n" + qwen("a.txt", "hi")
    played = scripted.chat(said, model=model, messages=messages, tools=ASK["tools"], continue_final_message=True)
    assert (played["message"]["content"], calls_of(played)) == (" 1\n```", HI)


@pytest.mark.parametrize(("thought", "may_end"), [("Let me write.\n", True), ("So:\n```\n", False)])
def test_a_required_call_may_end_an_open_thought_unless_it_is_quoted(scripted, published, thought, may_end):
    ask = {"tools": ASK["tools"], "tool_choice": "required", "max_tokens": 200}
    played = scripted.chat(thought + qwen("a.txt", "hi"), model={"template": published("Qwen3.5-4B")}, **ask)
    assert (played["overruled"], calls_of(played)) == (not may_end, HI * may_end)


def test_log_probabilities_that_cannot_all_be_kept_are_refused_first(scripted):
    ask = {"input": "Hello", "top_logprobs": 20}
    assert scripted.refusal(ask | {"max_output_tokens": 2000}, "/v1/responses")["code"] == "reply_too_large"
    played = scripted.play(ask, "a" * 2000, "/v1/responses")
    assert (played["status"], json.loads(played["reply"])["error"]["code"]) == (500, "reply_too_large")
    assert scripted.play(ask, "Hi", "/v1/responses")["status"] == 200
