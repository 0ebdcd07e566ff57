"""The scenarios of `scenarios.py` on Linux's own NFS client and server, in qemu."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scenarios import SCENARIOS

from support import REPOSITORY

HERE = Path(__file__).parent


@pytest.fixture(scope="module", params=["3", "4.2"])
def failures(request):
    if platform.machine() != "x86_64" or not all(
        map(shutil.which, ["qemu-system-x86_64", "apt-get"])
    ):
        pytest.skip("the guest needs x86-64 Debian with qemu-system-x86")
    settings = {"NFS_VERSION": request.param, "XDG_CACHE_HOME": str(REPOSITORY / ".tools")}
    command = [HERE / "on_nfs", sys.executable, HERE / "scenarios.py"]
    output = subprocess.check_output(command, cwd=REPOSITORY, env=os.environ | settings)
    return dict(map(json.loads, output.splitlines()))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
def test_on_nfs(failures, name):
    assert failures[name] is None, failures[name]
