"""llama-bench's four formats, written from a list of results as its printers write them."""

import json

QWEN = {
    "build_commit": "0a1b2c3d",
    "build_number": 7000,
    "cpu_info": "Some Other Processor",
    "gpu_info": "NVIDIA GeForce RTX 4080",
    "backends": "CUDA",
    "model_filename": "/home/someone/qwen.gguf",
    "model_type": "qwen2 7B Q4_K - Medium",
    "model_size": 4677120000,
    "model_n_params": 7615616512,
    "n_batch": 2048,
    "n_ubatch": 512,
    "n_threads": 8,
    "type_k": "f16",
    "type_v": "f16",
    "n_gpu_layers": 99,
    "n_cpu_moe": 0,
    "split_mode": "layer",
    "main_gpu": 0,
    "no_kv_offload": False,
    "flash_attn": 1,
    "devices": "auto",
    "tensor_split": "0.00",
    "tensor_buft_overrides": "none",
    "n_prompt": 0,
    "n_gen": 128,
    "n_depth": 0,
    "test_time": "2026-03-01T12:00:10Z",
    "avg_ts": 121.503125,
    "stddev_ts": 0.4125,
}
RESULTS = [
    QWEN | {"n_prompt": 512, "n_gen": 0, "avg_ts": 7001.251, "stddev_ts": 90.5, "test_time": "2026-03-01T12:00:00Z"},
    QWEN,
    QWEN | {"n_depth": 4096, "avg_ts": 110.251, "stddev_ts": 1.251, "test_time": "2026-03-01T12:00:20Z"},
]
CUDA_LOG = (
    "ggml_cuda_init: found 1 CUDA devices:\n  Device 0: NVIDIA GeForce RTX 4080, compute capability 8.9, VMM: yes\n"
)


def as_json(results):
    return json.dumps(results, indent=2) + "\n"


def as_jsonl(results):
    return "".join(json.dumps(result) + "\n" for result in results)


def cells_of(results):
    return [list(results[0])] + [[str(int(v) if isinstance(v, bool) else v) for v in r.values()] for r in results]


def as_csv(results):
    header, *rows = cells_of(results)
    return ",".join(header) + "\n" + "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def as_markdown(results):
    lines = ["| model | size | params | backend | ngl | fa | test | t/s |", "| --- | --: | --: |" + " --: |" * 5]
    for result in results:
        test = "+".join(f"{name}{result[key]}" for name, key in [("pp", "n_prompt"), ("tg", "n_gen")] if result[key])
        cells = [
            result["model_type"],
            f"{result['model_size'] / 2**30:.2f} GiB",
            f"{result['model_n_params'] / 1e9:.2f} B",
            result["backends"],
            result["n_gpu_layers"],
            result["flash_attn"],
            test + (f" @ d{result['n_depth']}" if result["n_depth"] else ""),
            f"{result['avg_ts']:.2f} ± {result['stddev_ts']:.2f}",
        ]
        lines.append("| " + " | ".join(map(str, cells)) + " |")
    return "\n".join(lines) + f"\n\nbuild: 0a1b2c3d ({results[0]['build_number']})\n"
