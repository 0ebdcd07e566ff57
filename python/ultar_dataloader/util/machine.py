"""What this process may count on of the machine: its control groups' limits, shared among ranks."""

import math
import os
from collections.abc import Iterator

CGROUPS = "/sys/fs/cgroup"
MEMBERSHIPS = "/proc/self/cgroup"

_LOCAL_RANK_COUNTS = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "HOROVOD_LOCAL_SIZE",
    "SLURM_NTASKS_PER_NODE",
)


def memory_bytes() -> int:
    """For all the ranks of this machine together."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [
        words[0] for folder in _groups("memory") for x in names if (words := _read(folder, x))
    ]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def rank_memory_bytes() -> int:
    return memory_bytes() // _local_rank_count()


def rank_core_count() -> int:
    counts = [os.cpu_count() or 1]
    for folder in _groups("cpu"):
        quota = _read(folder, "cpu.max") or _read(folder, "cpu.cfs_quota_us")
        period = quota[1:] or _read(folder, "cpu.cfs_period_us")
        if quota and period:
            counts.append(math.ceil(quota[0] / period[0]))
    # A launcher that pins each rank to its own cores has divided them already.
    return max(1, min(len(os.sched_getaffinity(0)), min(counts) // _local_rank_count()))


def _local_rank_count() -> int:
    given = (os.environ.get(name, "") for name in _LOCAL_RANK_COUNTS)
    return next((max(1, int(text)) for text in given if text.isdecimal()), 1)


def _groups(controller: str) -> Iterator[str]:
    """The folders of this process's group and of those above it, in either version of cgroups."""
    for line in _text(MEMBERSHIPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = path.rstrip("/").split("/")
            for count in range(len(parts)):
                yield os.path.join(CGROUPS, controllers and controller, *parts[1 : count + 1])


def _read(folder: str, name: str) -> list[int]:
    """The file's numbers. None if it is absent, or says "max" or -1 for no limit."""
    words = _text(os.path.join(folder, name)).split()
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


def _text(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
