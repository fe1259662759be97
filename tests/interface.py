"""Lists the names that a build shows its users: flags, JSON keys, the library's symbols, and Python's names.

    python tests/interface.py BUILD_FOLDER SOURCE_FOLDER > tests/released/interface.json

writes them down at a release. A name may leave that file only with an upgrade step in CHANGELOG.md.
"""

import dataclasses
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "bench"))

import shaped_gguf  # noqa: E402
from servers import Server  # noqa: E402

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
QUICK = "-p hi -n 2 --threads 1"
REPORTS = [
    f"run MODEL {QUICK}",
    f"run MODEL {QUICK} --draft lookup",
    "bench MODEL -p 4 -n 2 -r 1 --threads 1",
    "profile MODEL --prefill 4 -n 2 --threads 1",
    "score MODEL --tokens 1,2,3 --threads 1",
    "tokenize MODEL -p hi",
    "inspect MODEL",
    "plan MODEL --threads 1",
    "plan MODEL --device 4090",
    "plan MODEL --device 4090 --engine vllm",
    "plan MODEL --memory 1M",
    "plan",
    "device --device 4090",
    "runs list",
    "list",
    "run MODEL --tokens 99999",
]
QUESTION = [{"role": "user", "content": "hi"}]
REQUESTS = {
    "/v1/chat/completions": {"messages": QUESTION, "max_tokens": 2, "top_logprobs": 1, "temperature": 0},
    "/v1/completions": {"prompt": "hi", "max_tokens": 2, "temperature": 0},
    "/v1/responses": {"input": "hi", "max_output_tokens": 2, "temperature": 0},
    "/v1/messages": {"messages": QUESTION, "max_tokens": 2, "temperature": 0},
    "/v1/messages/count_tokens": {"messages": QUESTION},
    "/v1/models": None,
    "/v1/plan": None,
    "/health": None,
}


def output_of(*command, env=None):
    words = [str(word) for word in command]
    return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=env, timeout=300).stdout


def flags(binary, *command):
    """For each command, its flags in every spelling."""
    text = output_of(binary, *command, "--help").partition("Examples:")[0]
    listed = re.findall(r"^  (-\S+)", text, re.MULTILINE)
    found = {" ".join(["plimsoll", *command]): sorted(name for names in listed for name in names.split(","))}
    for name in re.findall(r"^  ([a-z]+)  ", text, re.MULTILINE):
        found |= flags(binary, *command, name)
    return found


def key_paths(value, path=""):
    """An object's own path ends in a dot, so an object that lacks a key differs from a list that is empty here."""
    if isinstance(value, list):
        return {each for item in value for each in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict) or path.endswith(("rates", "cost_model_seconds")):  # Keyed by what was measured.
        return {path}
    return {path, f"{path}."}.union(*(key_paths(item, f"{path}.{key}") for key, item in value.items()))


def json_keys(binary, folder):
    model = folder / "tiny.gguf"
    shaped_gguf.write(shaped_gguf.SHAPES["tiny"], "q8_0", model)
    (folder / "template.jinja").write_text(TEMPLATE)
    own = {"HF_HOME": str(folder / "hub"), "OLLAMA_MODELS": str(folder / "ollama"), "HF_HUB_OFFLINE": "1"}
    own["PLIMSOLL_HOME"] = str(folder / "home")
    documents = {}
    for command in REPORTS:
        words = [model if word == "MODEL" else word for word in command.split()]
        documents[command] = json.loads(output_of(binary, *words, "--json", env=os.environ | own))
    with Server(binary, model, "--threads", 1, "--chat-template", folder / "template.jinja", env=own) as server:
        documents |= {path: server.json(path, body) for path, body in REQUESTS.items()}
        documents["/metrics"] = dict.fromkeys(name.partition("{")[0] for name in server.metrics())
    return {name: sorted(key_paths(document)) for name, document in documents.items()}


def symbols(library):
    listing = output_of("nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library)
    # A C symbol keeps its version, which is part of the binary interface. A C++ one keeps only its name.
    names = {line if line.startswith("plimsoll_") else re.split(r"[(\[@]", line)[0] for line in listing.splitlines()}
    return sorted(name for name in names if "plimsoll" in name and "::detail::" not in name)


def declared_names(source):
    """The words of each public header, outside its comments and its `detail` namespace."""
    names = {}
    for header in sorted((source / "include/plimsoll").iterdir()):
        text = re.sub(r"//.*|/\*[\s\S]*?\*/|#include.*", "", header.read_text().replace("}  // namespace detail", "@"))
        text = re.sub(r"namespace detail \{[^@]*@", "", text)
        pattern = (
            r"\b(?:class|struct|using) (\w+)|\b(k[A-Z]\w*|PLIMSOLL_[A-Z_]+)\b|^ {0,2}[\w:<>, &*]+ (\w+)(?:\(| =|;)"
        )
        found = {"".join(groups) for groups in re.findall(pattern, text, re.MULTILINE)}
        names[header.name] = sorted(name for name in found if not name.endswith("_"))
    return names


def python_names():
    """Of the `plimsoll` that can be imported: each public name, with its members and their parameters."""
    import plimsoll

    def parameters(name, function):
        return [f"{name}({each})" for each in inspect.signature(function).parameters]

    names = []
    for name in plimsoll.__all__:
        value = getattr(plimsoll, name)
        names += [name, *(parameters(name, value) if inspect.isfunction(value) else [])]
        if dataclasses.is_dataclass(value):
            names += [f"{name}.{field.name}" for field in dataclasses.fields(value)]
        for member, item in vars(value).items() if inspect.isclass(value) else []:
            if member == "__init__" or not member.startswith("_"):
                names += [
                    f"{name}.{member}",
                    *(parameters(f"{name}.{member}", item) if inspect.isfunction(item) else []),
                ]
    return sorted(set(names))


def python_names_of(build, source, folder):
    shutil.copytree(source / "python/plimsoll", folder / "plimsoll")
    shutil.copy(build / "libplimsoll.so", folder / "plimsoll")
    program = "import interface, json; print(json.dumps(interface.python_names()))"
    path = os.pathsep.join([str(folder), str(Path(__file__).parent)])
    return json.loads(output_of(sys.executable, "-c", program, env=os.environ | {"PYTHONPATH": path}))


if __name__ == "__main__":
    build, source = (Path(word).resolve() for word in sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        interface = {
            "flags": flags(build / "plimsoll"),
            "json": json_keys(build / "plimsoll", Path(scratch)),
            "symbols": {"libplimsoll.so": symbols(build / "libplimsoll.so")},
            "headers": declared_names(source),
            "python": {"plimsoll": python_names_of(build, source, Path(scratch))},
        }
    lists = {kind: {name: " ".join(names) for name, names in groups.items()} for kind, groups in interface.items()}
    lists["symbols"] = interface["symbols"]
    print(json.dumps(lists, indent=1))
