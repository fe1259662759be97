"""Seeds for safetensors_fuzz: config.json, then either the weights, or an index and the shards "1" and "2"."""

import json
import struct
from pathlib import Path

SEPARATOR = b"\n--file--\n"
BITS = {"F32": 32, "F16": 16, "BF16": 16, "I64": 64, "BOOL": 8, "F8_E4M3": 8, "F4": 4}
CONFIG = '{"a": [0.5, -1, Infinity, NaN, null, true], "b": {"c": "\\u00e9\\n\U0001f600"}, "a": {}}'


def weights(*dtypes: str) -> bytes:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for dtype in dtypes:
        begin, end = end, end + 6 * BITS[dtype] // 8
        header[dtype] = {"dtype": dtype, "shape": [2, 3], "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(range(end))


def write(folder: Path) -> None:
    index = json.dumps({"metadata": {"total_size": 36}, "weight_map": {"F32": "1", "F16": "2"}}).encode()
    seeds = {dtype: [b"{}", weights(dtype)] for dtype in BITS}
    seeds["several"] = [b"{}", weights(*BITS)]
    seeds["sharded"] = [b"{}", index, weights("F32"), weights("F16", "F32")]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        seeds[encoding] = [CONFIG.encode(encoding), weights()]
    folder.mkdir(parents=True, exist_ok=True)
    for name, files in seeds.items():
        (folder / name).write_bytes(SEPARATOR.join(files))
