import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.kafka_support import broker, kafka_settings, prefix  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every tool and all the data, so there a skip hides a fault."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("STREAM_AD_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("STREAM_AD_DATA does not name the folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def stream_ad():
    """Run the command as a user would, and check its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "stream_ad", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert result.returncode == status, result.stderr
        return result

    return run
