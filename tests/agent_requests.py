"""What coding agents send, in the shapes of their sources and reports, with words of our own.

Codex: openai/codex, codex-api/src/common.rs, tools/src/tool_spec.rs and the schema of ResponseItem.
Claude Code: the beta types of Anthropic's client, and jundot/omlx 3754.
opencode: vercel/ai, whose openai-compatible provider writes its requests.
Continue: continuedev/continue, core/llm/openaiTypeConverters.ts.
"""

import json

from fuzz_seeds.request_seeds import record

TEXT = {"type": "string"}
PICTURE = "iVBORw0KGgo" + "AAAA" * 100
PICTURE_URL = f"data:image/png;base64,{PICTURE}"
PATCH_GRAMMAR = 'start: "*** Begin Patch\\n" line+ "*** End Patch"\nline: /.*\\n/'
SHELL = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "command": TEXT | {"description": "What to run."},
        "timeout": {"type": "integer", "exclusiveMinimum": 0, "maximum": 9007199254740991},
        "environment": {"type": "object", "propertyNames": TEXT, "additionalProperties": {}},
    },
    "required": ["command"],
    "additionalProperties": False,
}
CACHED = {"cache_control": {"type": "ephemeral"}}


def function(name, parameters, **more):
    return {"type": "function", "name": name, "description": "Does it.", "parameters": parameters} | more


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": f"All about {name}.", "tools": list(tools)}


def codex_message(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


CODEX = {
    "model": "local",
    "instructions": "You work in a terminal.",
    "input": [
        codex_message("developer", "<permissions>Write only in this folder.</permissions>"),
        codex_message("user", "<environment_context><cwd>/project</cwd></environment_context>"),
        codex_message("user", "Mend the build."),
    ],
    "tools": [
        function("shell", SHELL, strict=False),
        {
            "type": "custom",
            "name": "apply_patch",
            "description": "Edits files.",
            "format": {"type": "grammar", "syntax": "lark", "definition": PATCH_GRAMMAR},
        },
        namespace("agents", function("spawn", record(task=TEXT)), function("find", record(name=TEXT))),
        namespace("mcp__tracker__", function("find", record(words=TEXT))),
        {"type": "tool_search", "execution": "client", "description": "Finds tools.", "parameters": record(query=TEXT)},
        {"type": "web_search", "external_web_access": False},
        {"type": "image_generation", "output_format": "png"},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "text": {"verbosity": "low"},
    "store": False,
    "stream": True,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "0198c0de-0000-7000-8000-000000000001",
    "client_metadata": {"x-codex-installation-id": "1"},
}


def codex_later(call):
    history = [
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "gAAAA"},
        {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "linker errors"}},
        {"type": "local_shell_call", "call_id": "s", "status": "completed", "action": {"command": ["pwd"]}},
        {"type": "function_call_output", "call_id": "s", "output": "/project"},
        {
            "type": "message",
            "role": "assistant",
            "phase": "commentary",
            "content": [{"type": "output_text", "text": "On it."}],
        },
        {"type": "function_call", "call_id": call["id"], "name": call["name"], "arguments": call["arguments"]},
        {
            "type": "function_call_output",
            "call_id": call["id"],
            "output": [{"type": "input_text", "text": "main.c"}, {"type": "input_image", "image_url": PICTURE_URL}],
        },
        {
            "type": "agent_message",
            "author": "/helper",
            "recipient": "/",
            "content": [{"type": "input_text", "text": "Done."}],
        },
    ]
    return CODEX | {"input": CODEX["input"] + history}


CLAUDE_CODE = {
    "model": "claude-local",
    "max_tokens": 32000,
    "system": [
        {"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1; cc_entrypoint=cli;"},
        {"type": "text", "text": "You work in a terminal."} | CACHED,
    ],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "<system-reminder>The folder is /project.</system-reminder>"},
                {"type": "text", "text": "Mend the build."} | CACHED,
            ],
        },
        {"role": "system", "content": "No skills are installed."},
    ],
    "tools": [
        {"name": "shell", "description": "Runs it.", "input_schema": SHELL, "eager_input_streaming": True},
        {
            "name": "mcp__tracker__find",
            "description": "Finds.",
            "input_schema": record(words=TEXT),
            "defer_loading": True,
        },
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
    ],
    "metadata": {"user_id": json.dumps({"device_id": "d" * 64, "account_uuid": "", "session_id": "1"})},
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "high"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "stream": True,
}


def claude_code_later(call):
    turn = [
        {"type": "thinking", "thinking": "Look first.", "signature": ""},
        {"type": "server_tool_use", "id": "w", "name": "web_search", "input": {"query": "linker errors"}},
        {"type": "web_search_tool_result", "tool_use_id": "w", "content": []},
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": json.loads(call["arguments"])},
    ]
    result = [
        {"type": "text", "text": "main.c"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}},
        {"type": "tool_reference", "tool_name": "mcp__tracker__find"},
    ]
    paper = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0x"}}
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "mcp__tracker__find"}}
    history = [
        {"role": "assistant", "content": turn},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": result}, paper]},
        {"role": "system", "content": [addition]},
    ]
    return CLAUDE_CODE | {"messages": CLAUDE_CODE["messages"] + history}


def chat_tool(name, parameters):
    return {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}}


def chat_calls(call):
    return [{"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}]


OPENCODE = {
    "model": "local",
    "max_tokens": 32000,
    "temperature": 0.55,
    "top_p": 1,
    "messages": [
        {"role": "system", "content": "You work in a terminal."},
        {"role": "system", "content": "<env>The folder is /project.</env>"},
        {
            "role": "user",
            "content": [{"type": "text", "text": "Mend the build."}, {"type": "text", "text": "Plan first."}],
        },
    ],
    "tools": [chat_tool("shell", SHELL), chat_tool("list_tasks", {"type": "object", "properties": {}})],
    "tool_choice": "auto",
    "stream": True,
    "stream_options": {"include_usage": True},
}


def opencode_later(call):
    history = [
        {"role": "assistant", "content": None, "reasoning_content": "Look first.", "tool_calls": chat_calls(call)},
        {"role": "tool", "tool_call_id": call["id"], "content": "main.c"},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE_URL}}]},
    ]
    return OPENCODE | {"messages": OPENCODE["messages"] + history}


CONTINUE = {
    "model": "local",
    "max_tokens": 4096,
    "messages": [
        {"role": "system", "content": "You work in a terminal."},
        {"role": "user", "content": "Mend the build."},
    ],
    "tools": [chat_tool("shell", SHELL), chat_tool("tracker/find", record(words=TEXT))],
    "parallel_tool_calls": False,
    "stream": True,
    "stream_options": {"include_usage": True},
}


def continue_later(call):
    picture = {"type": "image_url", "image_url": {"url": PICTURE_URL, "detail": "auto"}}
    history = [
        {"role": "assistant", "content": " ", "tool_calls": chat_calls(call)},
        {"role": "tool", "tool_call_id": call["id"], "content": "main.c"},
        {"role": "user", "content": [{"type": "text", "text": "And this?"}, picture]},
    ]
    return CONTINUE | {"messages": CONTINUE["messages"] + history}
