"""Defaults follow the limits of the process's control groups, and the ranks that share them."""

import os

import pytest

from ultar_dataloader.util import machine
from ultar_dataloader.views.reader import default_budget_bytes

GIB = 2**30


@pytest.fixture
def limit(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUPS", str(tmp_path))
    monkeypatch.setattr(machine, "MEMBERSHIPS", str(tmp_path / "own"))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


VERSION_2 = {
    "own": "0::/job/step",
    "job/memory.max": 2 * GIB,
    "job/step/memory.max": "max",
    "job/cpu.max": "max 100000",
    "job/step/cpu.max": "1550000 100000",
}
# A container sees its own group at the top, whatever its path is said to be.
VERSION_1 = {
    "own": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/",
    "memory/memory.limit_in_bytes": 2 * GIB,
    "cpu/cpu.cfs_quota_us": 1600000,
    "cpu/cpu.cfs_period_us": 100000,
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
@pytest.mark.parametrize("variable", ["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"])
def test_local_ranks_share_the_tightest_limit(limit, monkeypatch, files, variable):
    limit(files)
    assert (machine.rank_memory_bytes(), machine.rank_core_count()) == (2 * GIB, 16)
    assert default_budget_bytes() == GIB // 4
    monkeypatch.setenv(variable, "8")
    assert (machine.rank_memory_bytes(), machine.rank_core_count()) == (GIB // 4, 2)
    assert default_budget_bytes() == GIB // 32


def test_without_limits_the_machine_counts(limit):
    limit({"own": "3:cpu:/", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000})
    assert machine.memory_bytes() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert machine.rank_core_count() == 64
