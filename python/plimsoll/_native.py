"""plimsoll/c_api.h through ctypes, which releases the GIL for each call and ties the wheel to no one Python."""

import ctypes
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from ._errors import BY_STATUS, UsageError

Json = dict[str, Any]
ModelName = str | os.PathLike[str]
Option = str | int | float | bool | os.PathLike[str] | Sequence[object] | Mapping[str, object] | None

OnText = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)
OnProgress = ctypes.CFUNCTYPE(None, c_char_p, c_uint64, c_uint64, c_void_p)

_RESULT = POINTER(c_void_p)
_ANSWER = [c_void_p, c_char_p, c_char_p, OnText, c_void_p, c_void_p, _RESULT]
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "version": (c_char_p, []),
    "free": (None, [c_void_p]),
    "inspect": (c_int, [c_char_p, c_char_p, _RESULT]),
    "plan": (c_int, [c_char_p, c_char_p, _RESULT]),
    "load": (c_int, [c_char_p, c_char_p, OnProgress, c_void_p, c_void_p, POINTER(c_void_p), _RESULT]),
    "unload": (None, [c_void_p]),
    "generate": (c_int, _ANSWER),
    "chat": (c_int, _ANSWER),
    "stop_new": (c_void_p, []),
    "stop_request": (None, [c_void_p]),
    "stop_free": (None, [c_void_p]),
    "detect_precision": (c_int, [_RESULT]),
    "tuner_features": (c_int, [c_char_p, _RESULT]),
}


def _open_library() -> ctypes.CDLL:
    # An editable install keeps the sources and the library in two folders.
    paths = [Path(folder, "libplimsoll.so") for folder in sys.modules["plimsoll"].__path__]
    try:
        opened = ctypes.CDLL(str(next((path for path in paths if path.exists()), paths[0])))
    except OSError as error:
        raise ImportError(f"{error}; install that library, or build the package here with `pip install .`") from error
    for name, (returned, parameters) in _SIGNATURES.items():
        function = getattr(opened, f"plimsoll_{name}")
        function.restype, function.argtypes = returned, parameters
    return opened


library = _open_library()


def version() -> str:
    return str(library.plimsoll_version().decode())


def call(function: Callable[..., int], *arguments: object) -> Json:
    """The result of a function whose last parameter is `result`, or its error as an exception."""
    result = c_void_p()
    try:
        status = function(*arguments, ctypes.byref(result))
        if not result:
            raise MemoryError
        document: Json = json.loads(ctypes.string_at(result))
    finally:
        library.plimsoll_free(result)
    if status != 0:
        raise BY_STATUS[status](document["error"]["code"], document["error"]["message"])
    return document


def _without_nul(data: bytes, what: str) -> bytes:
    if b"\0" in data:
        raise UsageError("bad_value", f"the {what} holds a NUL character; remove it")
    return data


def encode_name(model: ModelName) -> bytes:
    return _without_nul(os.fsencode(model), "model's name")


def encode_prompt(prompt: str) -> bytes:
    if not isinstance(prompt, str):
        raise TypeError(f"the prompt is a {type(prompt).__name__}; give a str, or give messages to chat()")
    return _without_nul(prompt.encode(), "prompt")


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's numbers.
        return value.tolist()
    raise TypeError(f"Plimsoll cannot take a {type(value).__name__}; give text, a number, a bool or a path")


def encode_json(value: object) -> bytes:
    return json.dumps(value, default=_plain, ensure_ascii=False).encode()
