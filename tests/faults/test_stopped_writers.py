"""After kill -9 or a full disk each file is old or new, and the next run finishes the job.

`ULTAR_FAULT_ROUNDS` sets how often each job meets each fault. A failure names its seed.
"""

import contextlib
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from fault_support import filled, run, small_disk, under
from writing_jobs import JOBS

ROUNDS = int(os.environ.get("ULTAR_FAULT_ROUNDS", 1))
PAGE_BYTES = resource.getpagesize()

TEMPORARY = re.compile(r"/\.ultar-[^/]*\.(tmp|run|scratch)$|/\.ultar(-\w{8}-\w{16}|/pulling)/")

# Python imports this at start-up. A kill from outside would seldom fall between two renames.
STEP_COUNTER = """
import os, sys
def count(event, arguments, steps=[]):
    is_step = event in ("os.rename", "os.link", "os.remove")
    if is_step and "__pycache__" not in str(arguments[0]):
        steps.append(event)
        os.write(1, b"<step>")
        if str(len(steps)) == os.environ.get("FATAL_STEP"):
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
"""


class Trial:
    """A job with the files that it starts from, and those that an undisturbed run ends with."""

    def __init__(self, make_job, folder, *, is_mounted):
        self.work, self._saved = folder / "work", folder / "saved"
        self._is_mounted = is_mounted
        (folder / "inputs").mkdir()
        (folder / "sitecustomize.py").write_text(STEP_COUNTER)
        self._environment = os.environ | {
            "XDG_CACHE_HOME": str(self.work / "cache"),
            "PYTHONPATH": os.pathsep.join([str(folder), *sys.path]),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        self._job = make_job(folder / "inputs", self.work)
        shutil.copytree(self.work, self._saved)
        before = self._contents()
        self._old, self._old_look = self._files(), self._job.look()
        self._step_count = self._finish().count("<step>")
        self._new, self._new_look = self._files(), self._job.look()
        # A hard link takes no room.
        written = {path: x for path, x in self._contents().items() if path.stat().st_nlink == 1}
        self._sizes = [len(x) for path, x in written.items() if x != before.get(path)]
        assert self._sizes

    def faults(self):
        return [self.kill_after_bytes, self.fill_disk, *[self.kill_at_step][: self._step_count]]

    def check(self, fault, chance):
        for path in self.work.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(self._saved, self.work, dirs_exist_ok=True)
        fault(chance)
        found = self._files()
        for path in found.keys() | self._old.keys():
            if path.name not in self._job.caches and not TEMPORARY.search(str(path)):
                assert found.get(path) in (self._old.get(path), self._new.get(path)), path
        assert self._job.look() in (self._old_look, self._new_look)
        if not self._job.is_repeatable and self._job.look() == self._new_look:
            return
        self._finish()
        assert self._job.look() == self._new_look
        found = self._files()
        assert sorted(found) == sorted(self._new)
        assert [path for path in found if found[path] != self._new[path]] == []

    def kill_after_bytes(self, chance):
        fatal_bytes = chance.randint(1, sum(self._sizes))
        words = list(map(str, self._job.command))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(words, env=self._environment, **quiet) as process:
            counters = Path(f"/proc/{process.pid}/io")
            with contextlib.suppress(OSError):
                while process.poll() is None and int(counters.read_text().split()[3]) < fatal_bytes:
                    time.sleep(0.0002)
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)

    def kill_at_step(self, chance):
        fatal = {"FATAL_STEP": str(chance.randint(1, self._step_count))}
        assert run(self._job.command, env=self._environment | fatal).returncode == -signal.SIGKILL

    def fill_disk(self, chance):
        # With less room than the largest file takes, the job cannot succeed.
        room_bytes = chance.randrange(max(self._sizes))
        if self._is_mounted:
            with filled(self.work, room_bytes=room_bytes - room_bytes % PAGE_BYTES):
                result = run(self._job.command, env=self._environment)
        else:
            limit = under(resource.RLIMIT_FSIZE, room_bytes)
            result = run(self._job.command, env=self._environment, **limit)
        assert result.returncode == 1, result.stderr
        assert "Traceback" not in result.stderr
        assert str(self.work) in result.stderr
        assert "room" in result.stderr
        assert list(self.work.rglob(".ultar-*.tmp")) == []

    def _contents(self):
        return {path: path.read_bytes() for path in self.work.rglob("*") if path.is_file()}

    def _files(self):
        """As much of the files as two runs have in common."""
        return {
            path: b"" if re.search(self._job.varying, str(path)) else content
            for path, content in self._contents().items()
            if path.suffix != ".lock" and not re.search(self._job.unnamed, str(path))
        }

    def _finish(self):
        result = run(self._job.command, env=self._environment)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.mark.parametrize("make_job", JOBS)
def test_a_stopped_job_leaves_old_or_new_files_and_the_next_run_ends_it(tmp_path, make_job):
    (tmp_path / "work").mkdir()
    with small_disk(tmp_path / "work") as is_mounted:
        trial = Trial(make_job, tmp_path, is_mounted=is_mounted)
        for seed in range(ROUNDS):
            for fault in trial.faults():
                print(f"{fault.__name__} with seed {seed}")
                trial.check(fault, random.Random(f"{make_job.__name__} {fault.__name__} {seed}"))
