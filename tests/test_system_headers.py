"""The build step that keeps the system's headers in src/os."""

import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).parent.parent / "cmake/check_includes.cmake"


@pytest.mark.parametrize(
    ("file", "header", "is_allowed"),
    [
        ("src/cli/a.cc", "<unistd.h>", False),
        ("src/cli/a.cc", '"unistd.h"', False),
        ("src/cli/a.cc", "<csignal>", False),
        ("src/cli/a.cc", "<immintrin.h>", False),
        ("src/os/a.h", "<sys/stat.h>", False),
        ("include/plimsoll/a.h", "<windows.h>", False),
        ("src/cli/a.cc", "<filesystem>", True),
        ("src/cli/a_test.cc", "<unistd.h>", True),
        ("src/backends/cpu/kernels/a.cc", "<immintrin.h>", True),
        ("src/backends/cpu/steps/a.cc", "<immintrin.h>", False),
        ("src/os/a.cc", "<sys/stat.h>", True),
    ],
)
def test_only_os_includes_system_headers(tmp_path, file, header, is_allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include <string>  // One; two.\n#include {header}\n")
    done = subprocess.run(["cmake", f"-DROOT={tmp_path}", "-P", CHECK], capture_output=True, text=True, check=False)
    assert (done.returncode == 0) == is_allowed, done.stderr
    assert (f"{file} includes" in done.stderr) != is_allowed
