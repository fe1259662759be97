#!/usr/bin/env python3
"""Measure what quantizing at load loses, beside `llama-quantize --pure`, and what a quantized attention cache loses.

    quantizing.py --peer llama.cpp/build/bin/llama-quantize gpt2-f32.gguf smollm2-f32.gguf

Plimsoll scores both sides, so only the quantizers differ. The reference is the same file as it is stored, with an f32
cache. The text is cut into chunks, and the second half of each is scored, as in quality.py.

The target is a perplexity at most 0.5% above the peer's. The exit status is 1 if a type misses it.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from common import DEFAULT_PLIMSOLL, execute, markdown_table, progress
from quality import Scores, mean_divergence, plimsoll_scores

PERPLEXITY_TARGET = 0.005
# llama-quantize's name for each. Under --pure, its _S and _M mixes are alike.
TYPES = {"q8_0": "Q8_0", "q6_k": "Q6_K", "q5_k": "Q5_K_S", "q4_k": "Q4_K_S", "q4_0": "Q4_0"}
CACHE_TYPES = ["f16", "q8_0", "q4_0"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="GGUF", help="files in F32, F16 or BF16")
    add("--peer", required=True, metavar="LLAMA_QUANTIZE")
    add("--plimsoll", default=str(DEFAULT_PLIMSOLL), metavar="BINARY", help="default: build/release/plimsoll")
    add("-f", "--file", type=Path, default=Path("/usr/share/common-licenses/GPL-3"), help="default: %(default)s")
    add("--ctx", type=int, default=512, help="tokens a chunk (default: 512)")
    add("--chunks", type=int, default=8, help="the most chunks to use (default: 8)")
    add("--types", nargs="*", choices=TYPES, default=list(TYPES))
    add("--kv", nargs="*", choices=CACHE_TYPES, default=CACHE_TYPES)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: %(default)s")
    args = parser.parse_args()
    for path in (*args.models, args.file):
        if not path.exists():
            parser.error(f"no such file: {path}")
    return args


def chunks_of(args: argparse.Namespace, model: Path) -> list[list[int]]:
    tokens = json.loads(execute(args.plimsoll, "tokenize", model, "-f", args.file, "--json").stdout)["tokens"]
    if len(tokens) < args.ctx:
        sys.exit(f"{args.file} has {len(tokens)} tokens, which do not fill a chunk; lower --ctx")
    return [tokens[first : first + args.ctx] for first in range(0, len(tokens) - args.ctx + 1, args.ctx)][: args.chunks]


def weights_row(args: argparse.Namespace, model: Path, reference: Scores, name: str) -> list[str]:
    progress(f"{model.name} as {name}")
    ours = plimsoll_scores(args, model, reference.tokens, "--weights", name, "--weights-cache", "on", "--kv", "f32")
    for cache in Path(os.environ["PLIMSOLL_HOME"]).glob("quantized/*"):
        cache.unlink()
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder) / "peer.gguf"
        execute(args.peer, "--pure", model, made, TYPES[name], args.threads)
        peer = plimsoll_scores(args, made, reference.tokens, "--weights", "stored", "--kv", "f32")
    excess = ours.perplexity / peer.perplexity - 1
    figures = [f"{ours.perplexity:.3f}", f"{peer.perplexity:.3f}", f"{excess:+.2%}"]
    divergences = [f"{mean_divergence(reference, each):.3g}" for each in (ours, peer)]
    return [model.stem, name, *figures, *divergences, "met" if excess <= PERPLEXITY_TARGET else "MISSED"]


def cache_row(args: argparse.Namespace, model: Path, reference: Scores, name: str) -> list[str]:
    progress(f"{model.name} with a {name} cache")
    scores = plimsoll_scores(args, model, reference.tokens, "--weights", "stored", "--kv", name)
    return [model.stem, name, f"{scores.perplexity:.3f}", f"{mean_divergence(reference, scores):.3g}"]


def main() -> int:
    args = parse_arguments()
    weights_rows, cache_rows = [], []
    with tempfile.TemporaryDirectory() as home:
        os.environ["PLIMSOLL_HOME"] = home  # The cache spares quantizing again for each chunk.
        for model in args.models:
            reference = plimsoll_scores(args, model, chunks_of(args, model), "--weights", "stored", "--kv", "f32")
            positions = sum(len(chunk) for chunk in reference.log_probabilities)
            print(f"{model.stem}: perplexity {reference.perplexity:.3f} over {positions} positions of {args.file.name}")
            weights_rows += [weights_row(args, model, reference, name) for name in args.types]
            cache_rows += [cache_row(args, model, reference, name) for name in args.kv]

    header = ["Model", "Weights", "Perplexity", "Peer's", "Difference", "KL divergence", "Peer's", "Target"]
    print("\n" + markdown_table(header, weights_rows))
    print("\n" + markdown_table(["Model", "Cache", "Perplexity", "KL divergence"], cache_rows))
    return 0 if all(row[-1] == "met" for row in weights_rows) else 1


if __name__ == "__main__":
    sys.exit(main())
