"""A hard limit behind pytest-timeout's, and `--strict-skips`.

pytest-timeout cannot end native code, and leaves collection, the exit and the teardown of a failed
test without any limit.
"""

import contextlib
import faulthandler
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

EXPECTED_SKIPS = (
    # What a machine may lack, and no installation can give it.
    "FUSE",
    "io_uring cannot run",
    "this file system has no extended attributes",
    "this file system makes even cached reads wait",
    "the guest needs x86-64 Debian",
    # Only the benchmarks need it.
    "slowfs needs libfuse3-dev",
    # What a checkout may lack.
    "the corpus of public tars is not beside the repository",
    "no results are stored yet",
)
"""A skip is expected if its reason has one of these in it."""

COLLECTION_SECONDS = 600
GRACE_SECONDS = 30
"""For the teardown after a timeout, and for the exit."""


class Watchdog:
    """The hooks that tell `watchdog.py` what this process does."""

    def __init__(self):
        # Neither is ever closed: the watchdog ends when the pipe does, with this process.
        log, (reader, self.pipe) = os.dup(2), os.pipe()
        faulthandler.register(signal.SIGUSR2, log)
        command = [sys.executable, "-S", Path(__file__).with_name("watchdog.py")]
        self.process = subprocess.Popen(command, stdin=reader, stdout=log, stderr=log)
        os.close(reader)
        self.allow(COLLECTION_SECONDS, "collection")

    def allow(self, seconds, task):
        """No seconds are no limit."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self.pipe, f"{seconds} {task!a}\n".encode())

    def pytest_collection_finish(self):
        self.allow(0, "the wait for a test")

    @pytest.hookimpl(tryfirst=True)
    def pytest_timeout_set_timer(self, item, settings):
        self.allow(settings.timeout + min(settings.timeout, GRACE_SECONDS), item.nodeid)

    def pytest_runtest_logfinish(self):
        self.allow(0, "the wait for a test")

    def pytest_enter_pdb(self):
        self.allow(0, "the debugger")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self):
        self.allow(COLLECTION_SECONDS, "the removal of temporary files")

    def pytest_unconfigure(self):
        self.allow(GRACE_SECONDS, "its exit")


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help="fail on an unexpected skip")


def pytest_configure(config):
    config.pluginmanager.register(Watchdog())


def unexpected_skips(config):
    if not config.option.strict_skips or hasattr(config, "workerinput"):
        return []
    skips = config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    return [x for x in skips if not any(words in x.longrepr[2] for words in EXPECTED_SKIPS)]


def pytest_sessionfinish(session):
    if unexpected_skips(session.config):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    for skip in unexpected_skips(config):
        terminalreporter.line(f"FAILED {skip.nodeid}: not in EXPECTED_SKIPS: {skip.longrepr[2]}")
