"""In CI, fails a test that skips for a reason that allowed_skips.txt does not list."""

import os
from pathlib import Path

import pytest

LINES = Path(__file__).with_suffix(".txt").read_text().splitlines()
ALLOWED = [line.split(" # ")[0] for line in LINES if line and not line.startswith("#")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and not any(reason in str(report.longrepr) for reason in ALLOWED):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[-1]}\nThis skip is not among those of tests/allowed_skips.txt."
    return report
