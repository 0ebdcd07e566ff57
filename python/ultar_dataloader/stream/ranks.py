"""Which rank of how many this process is, and whether anything else splits the rows too."""

import enum
import os
import sys
from typing import Any, NamedTuple

from ultar_dataloader import adapters
from ultar_dataloader.errors import RankError
from ultar_dataloader.stream import meshes
from ultar_dataloader.util.arguments import whole
from ultar_dataloader.util.log import logger

_WORLD_SIZE_MAX = 2**31

_LAUNCHERS = {
    "SLURM_PROCID": "SLURM_NTASKS",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "JSM_NAMESPACE_RANK": "JSM_NAMESPACE_SIZE",
    "FLUX_TASK_RANK": "FLUX_JOB_SIZE",
    "HOROVOD_RANK": "HOROVOD_SIZE",
}
"""Their ranks are not taken: the tasks may be separate jobs, and a batch script has them too."""


class Authority(enum.IntEnum):
    """What has told a process its rank. A later one overrules an earlier one."""

    DEFAULT = 0
    ENVIRONMENT = 1
    PROCESS_GROUP = 2
    ARGUMENTS = 3

    def __str__(self) -> str:
        return ("the default", "the environment", "torch.distributed", "the arguments")[self]


class Rank(NamedTuple):
    rank: int
    world_size: int
    authority: Authority


def resolve(*, rank: int | None, world_size: int | None, group: Any) -> Rank:
    """Take what is not given from the surroundings."""
    if group is not None and (rank is not None or world_size is not None):
        raise ValueError("give either group, or rank and world_size")
    authority = Authority.ARGUMENTS
    if world_size == 1 and rank is None:
        rank = 0
    if rank is None or world_size is None:
        found = _detect(group)
        if found.authority == Authority.DEFAULT and (rank, world_size) != (None, None):
            _refuse_unknown_rank()
        if world_size not in (None, found.world_size):
            raise ValueError(
                f"world_size is {world_size} but {found.authority} says {found.world_size}; "
                "give rank as well"
            )
        if rank is None and world_size is None and group is None:
            authority = found.authority
        rank, world_size = found.rank if rank is None else rank, found.world_size
        logger().info(
            "streaming as rank %s of %s, according to %s", rank, world_size, found.authority
        )
    world_size = whole("world_size", world_size, least=1, most=_WORLD_SIZE_MAX)
    return Rank(whole("rank", rank, most=world_size - 1), world_size, authority)


def current(rank: Rank) -> Rank:
    """The rank as it is now: a process group may have started since the stream was made."""
    if rank.authority == Authority.ARGUMENTS:
        return rank
    found = _detect(None)
    if found == rank or found.authority < rank.authority:
        return rank
    return resolve(rank=None, world_size=None, group=None)


def distributed() -> Any:
    """`torch.distributed` if it has a process group, and else None."""
    # A process that has not imported torch cannot have set up its groups.
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def check_split(rank: Rank) -> None:
    """At the start of a loop: raise if rows would come several times, or not at all."""
    if rank.world_size > 1:
        adapters.refuse_second_split()
    if rank.authority != Authority.DEFAULT:
        return
    _refuse_unknown_rank()
    # A batch script of Slurm has the variables of the first task, but is in no step.
    is_script = "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ
    for name, size in _LAUNCHERS.items():
        is_task = name in os.environ and not (is_script and name.startswith("SLURM"))
        if is_task and os.environ.get(size, "1") != "1":
            raise RankError(
                f"{size} is {os.environ[size]}, and each task would read all rows; give "
                f'rank=int(os.environ["{name}"]) and world_size=int(os.environ["{size}"]), '
                "or world_size=1 if that is meant"
            )


def check_sharing(rank: Rank) -> None:
    """Raise if ranks that share a model would get different rows. It is not cheap."""
    is_guessed = rank.world_size > 1 and rank.authority == Authority.PROCESS_GROUP
    if is_guessed and (module := distributed()):
        meshes.refuse_shared_models(module)


def refuse_in_workers(rank: Rank) -> None:
    """For a stream that is read by itself. A rank that was given may be the worker's own."""
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    if worker and worker.num_workers > 1 and rank.authority != Authority.ARGUMENTS:
        raise RankError(
            f"each of a loader's {worker.num_workers} workers would read the same rows of a "
            "stream; give it to StreamLoader or IterableStream, which split it"
        )


def _refuse_unknown_rank() -> None:
    if (world_size := os.environ.get("WORLD_SIZE", "").strip()) not in ("", "1"):
        raise RankError(
            f"WORLD_SIZE is {world_size}, but there is no RANK and no process group yet, so each "
            "rank would read all rows; loop once the group has started, or give rank and world_size"
        )


def _detect(group: Any) -> Rank:
    if module := distributed():
        if module.get_rank(group) < 0:
            raise ValueError("this process is not a member of the given group")
        return Rank(module.get_rank(group), module.get_world_size(group), Authority.PROCESS_GROUP)
    if group is not None:
        raise ValueError("group needs torch.distributed; call init_process_group first")

    rank, world_size = (os.environ.get(name, "").strip() for name in ("RANK", "WORLD_SIZE"))
    # A launcher may set WORLD_SIZE alone, and start a process group later.
    if not rank and (not world_size or world_size.isdecimal()):
        return Rank(0, 1, Authority.DEFAULT)
    if not (rank.isdecimal() and world_size.isdecimal()):
        raise ValueError(
            f"RANK is {rank!r} and WORLD_SIZE is {world_size!r}; "
            "set both to numbers, or give rank and world_size"
        )
    return Rank(int(rank), int(world_size), Authority.ENVIRONMENT)
