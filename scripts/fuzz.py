#!/usr/bin/env python3
"""Build the libFuzzer targets, and run each from its seeds.

The fuzzer NAME is src/*/NAME_fuzz.cc, and `write(folder)` in tests/fuzz_seeds/NAME_seeds.py makes its seeds.

    scripts/python-env.sh python scripts/fuzz.py --seconds 600
    scripts/python-env.sh python scripts/fuzz.py --runs 20000 --seed 1 gguf template
"""

import argparse
import concurrent.futures
import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SEEDS = ROOT / "tests/fuzz_seeds"
# A hang or a huge allocation is a finding, as a crash is.
LIMITS = ["-timeout=20", "-malloc_limit_mb=512", "-rss_limit_mb=2048"]
REPORT_LINES = 80
WORTH_OPTIMISING_SECONDS = 60  # A shorter run would spend more on compiling than it gains.


def build(names: list[str], folder: Path, optimised: bool) -> None:
    level = f"-DPLIMSOLL_SANITIZE_LEVEL={int(optimised)}"
    subprocess.run(["cmake", "--preset", "fuzz", "--log-level=WARNING", level, "-B", folder], cwd=ROOT, check=True)
    subprocess.run(["cmake", "--build", folder, "--target", *(f"{name}_fuzz" for name in names)], check=True)


def prepare_corpus(name: str, folder: Path, fresh: bool) -> Path:
    corpus = folder / "corpus" / (f"{name}-seeded" if fresh else name)
    if fresh:
        shutil.rmtree(corpus, ignore_errors=True)
    corpus.mkdir(parents=True, exist_ok=True)
    importlib.import_module(f"{name}_seeds").write(corpus)
    if not any(corpus.iterdir()):
        sys.exit(f"{name}_seeds.write() wrote nothing into {corpus}")
    return corpus


def fuzz(name: str, folder: Path, corpus: Path, flags: list[str]) -> bool:
    program, log = folder / f"{name}_fuzz", folder / f"{name}.log"
    command = [str(program), *LIMITS, *flags, f"-artifact_prefix={folder}/{name}-", str(corpus)]
    with log.open("w") as out:
        passed = subprocess.run(command, stdout=out, stderr=out).returncode == 0
    text = log.read_text(errors="replace")
    if passed:
        coverage = re.findall(r"cov: \d+", text)[-1:]
        print(f"{name}:", *re.findall(r"^Done .*", text, re.MULTILINE), *coverage, flush=True)
    else:
        tail = "\n".join(text.splitlines()[-REPORT_LINES:])
        print(f"{tail}\n{name}: FAILED; see {log}, and replay the saved input with `{program} FILE`", flush=True)
    return passed


def main() -> int:
    known = sorted(path.stem.removesuffix("_fuzz") for path in ROOT.glob("src/**/*_fuzz.cc"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)} (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="stop each fuzzer after this long (default: 600)")
    parser.add_argument("--runs", type=int, default=-1, help="or after this many inputs")
    parser.add_argument("--seed", type=int, default=0, help="fix the mutations, and ignore what earlier runs found")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="fuzzers to run at a time")
    parser.add_argument("--build-dir", type=Path, default=ROOT / "build/fuzz")
    args = parser.parse_args()
    names = [name.removesuffix("_fuzz") for name in args.names] or known
    if not names or not set(names) <= set(known):
        parser.error(f"the fuzzers are: {', '.join(known)}")

    folder = args.build_dir.resolve()
    sys.path += [str(SEEDS), str(ROOT / "tests"), str(ROOT / "bench")]
    corpora = {name: prepare_corpus(name, folder, fresh=args.seed != 0) for name in names}
    try:
        build(names, folder, optimised=args.seconds >= WORTH_OPTIMISING_SECONDS)
    except subprocess.CalledProcessError:
        sys.exit("the fuzzers did not build; `scripts/install-deps.sh build fuzz` installs what they need")
    flags = [f"-max_total_time={args.seconds}", f"-runs={args.runs}", f"-seed={args.seed}"]
    with concurrent.futures.ThreadPoolExecutor(args.jobs) as pool:
        passed = sum(pool.map(lambda name: fuzz(name, folder, corpora[name], flags), names))
    print(f"fuzzers: {passed} passed, {len(names) - passed} failed")
    return 0 if passed == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
