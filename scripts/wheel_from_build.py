"""Makes the wheel from a finished build, without compiling it again: wheel_from_build.py BUILD_FOLDER OUT_FOLDER"""

import importlib
import os
import sys
from pathlib import Path


def main() -> None:
    build, out = (Path(word).resolve() for word in sys.argv[1:])
    os.chdir(Path(__file__).resolve().parent.parent)
    settings = {"cmake.source-dir": "cmake/prebuilt", "cmake.define.PLIMSOLL_BUILD": str(build)}
    print(out / importlib.import_module("scikit_build_core.build").build_wheel(str(out), settings))


if __name__ == "__main__":
    main()
