"""The scenarios of `scenarios.py` on Linux's own NFS client and server, in qemu."""

import json
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from scenarios import SCENARIOS

from support import REPOSITORY

HERE = Path(__file__).parent
VERSIONS = ["3", "4.2"]
GUEST_SECONDS = 540


def run_guest(version):
    settings = {"NFS_VERSION": version, "NFS_TIMEOUT": str(GUEST_SECONDS)}
    settings["XDG_CACHE_HOME"] = str(REPOSITORY / ".tools")
    command = [HERE / "on_nfs", sys.executable, HERE / "scenarios.py"]
    output = subprocess.check_output(command, cwd=REPOSITORY, env=os.environ | settings)
    return dict(map(json.loads, output.splitlines()))


@pytest.fixture(scope="module")
def failures():
    if platform.machine() != "x86_64" or not all(
        map(shutil.which, ["qemu-system-x86_64", "apt-get"])
    ):
        pytest.skip("the guest needs x86-64 Debian with qemu-system-x86")
    with ThreadPoolExecutor() as pool:
        return dict(zip(VERSIONS, pool.map(run_guest, VERSIONS), strict=True))


@pytest.mark.timeout(GUEST_SECONDS + 60)
@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
@pytest.mark.parametrize("version", VERSIONS)
def test_on_nfs(failures, version, name):
    assert failures[version][name] is None, failures[version][name]
