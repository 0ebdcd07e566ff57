"""One viewer and one browser for all tests of a file."""

import os
import shutil

import pytest
from viewer_support import viewing, write_data


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("viewed") / "data")


@pytest.fixture(scope="module")
def viewer(data):
    with viewing(data) as viewer:
        yield viewer


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`chromium` is not on PATH")
    # Chromium asks servers of its own, and this leaves it none.
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with playwright.sync_playwright() as running:
        yield running.chromium.launch(executable_path=program, args=offline)
