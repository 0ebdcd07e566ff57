"""Child processes under limits, and disks that fill up."""

import contextlib
import os
import resource
import shutil
import subprocess
import sys
import textwrap

from support import REPOSITORY

COMMAND = [sys.executable, "-m", "ultar_dataloader"]

_PRELUDE = f"""
import os, sys
sys.path.append({str(REPOSITORY / "tests")!r})
import ultar_dataloader as ultar
from support import numbers_of
"""


def python(code, *arguments):
    """The command for code that has `os`, `sys`, `ultar` and `numbers_of`."""
    return [sys.executable, "-c", _PRELUDE + textwrap.dedent(code), *map(str, arguments)]


def run(command, **options):
    words = list(map(str, command))
    return subprocess.run(words, capture_output=True, text=True, timeout=120, **options)


def output_of(command, **options):
    """What a command prints, which must end well and without a complaint."""
    result = run(command, **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout.strip()


def under(kind, value):
    """Options for `run` that set one of `resource`'s limits."""
    return {"preexec_fn": lambda: resource.setrlimit(kind, (value, value))}


@contextlib.contextmanager
def small_disk(folder):
    """Mount a small file system on the folder, and say whether that was allowed."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    is_mounted = os.geteuid() == 0 and bool(shutil.which("mount")) and run(mount).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            output_of(["umount", folder])


@contextlib.contextmanager
def filled(folder, *, room_bytes):
    """Leave only that much room on the folder's `small_disk`."""
    status = os.statvfs(folder)
    ballast = folder / "ballast"
    with ballast.open("wb") as file:
        ballast.unlink()
        os.posix_fallocate(file.fileno(), 0, status.f_bavail * status.f_frsize - room_bytes)
        yield
