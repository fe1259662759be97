"""Seeds for gguf_fuzz: small valid files, with the single-letter keys whose getters it calls."""

import struct
from pathlib import Path

SEPARATOR = b"\n--file--\n"
UINT16, UINT32, INT32, STRING, ARRAY = 2, 4, 5, 8, 9
SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
# Type number: values and bytes in a block.
BLOCKS = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34), 10: (256, 84),
    11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210), 20: (32, 18), 23: (256, 136), 30: (1, 2),
    39: (32, 17),
}  # fmt: skip


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def array(tag: int, elements: list[bytes]) -> bytes:
    return struct.pack("<IQ", tag, len(elements)) + b"".join(elements)


def entry(key: str, tag: int, value: bytes) -> bytes:
    return string(key) + struct.pack("<I", tag) + value


def scalar(key: str, tag: int, value: int) -> bytes:
    return entry(key, tag, struct.pack("<" + SCALARS[tag], value))


def model(entries: list[bytes], types: list[int], version: int = 3, alignment: int = 32) -> bytes:
    header = b"GGUF" + struct.pack("<IQQ", version, len(types), len(entries)) + b"".join(entries)
    data = b""
    for number in types:
        values, size = BLOCKS[number]
        data += bytes(-len(data) % alignment)
        header += string(f"t{number}") + struct.pack("<IQQIQ", 2, values, 1, number, len(data))
        data += bytes(range(size))
    return header + bytes(-len(header) % alignment) + data


def part(number: int) -> bytes:
    keys = [scalar("split.no", UINT16, number), scalar("split.count", UINT16, 2)]
    return model([*keys, scalar("split.tensors.count", INT32, 2)], [number])


def write(folder: Path) -> None:
    strings = array(STRING, [string("one"), string("")])
    seeds = {
        "strings": model([entry("s", STRING, string("x" * 300)), entry("a", ARRAY, strings)], []),
        "nested": model([entry("n", ARRAY, array(ARRAY, [strings, strings]))], []),
        "aligned": model([scalar("general.alignment", UINT32, 8)], [0, 1, 8], version=2, alignment=8),
        "split": part(0) + SEPARATOR + part(1),
    }
    for tag, code in SCALARS.items():
        elements = [struct.pack("<" + code, 1)] * 3
        seeds[f"value{tag}"] = model([scalar("v", tag, 1), entry("a", ARRAY, array(tag, elements))], [])
    for number in BLOCKS:
        seeds[f"type{number}"] = model([], [number])
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in seeds.items():
        (folder / name).write_bytes(content)
