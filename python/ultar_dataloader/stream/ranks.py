"""Which rank of how many this process is."""

import os
import sys
from typing import Any

from ultar_dataloader._arguments import whole

_WORLD_SIZE_MAX = 2**31


def resolve(*, rank: int | None, world_size: int | None, group: Any) -> tuple[int, int]:
    """Return the rank and the world size, taking what is not given from the surroundings."""
    if group is not None and (rank is not None or world_size is not None):
        raise ValueError("give either group, or rank and world_size")
    if world_size == 1 and rank is None:
        rank = 0
    if rank is None or world_size is None:
        found_rank, found_size, origin = _detect(group)
        if world_size not in (None, found_size):
            raise ValueError(
                f"world_size is {world_size} but {origin} says {found_size}; give rank as well"
            )
        rank, world_size = found_rank if rank is None else rank, found_size
        _log_rank(rank, world_size, origin)
    world_size = whole("world_size", world_size, least=1, most=_WORLD_SIZE_MAX)
    return whole("rank", rank, most=world_size - 1), world_size


def _log_rank(rank: int, world_size: int, origin: str) -> None:
    import logging  # It would add a tenth to the import of the package.

    log = logging.getLogger("ultar_dataloader")
    log.info("streaming as rank %s of %s, according to %s", rank, world_size, origin)


def _detect(group: Any) -> tuple[int, int, str]:
    # A process that has not imported torch cannot have set up its groups.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        if distributed.get_rank(group) < 0:
            raise ValueError("this process is not a member of the given group")
        return distributed.get_rank(group), distributed.get_world_size(group), "torch.distributed"
    if group is not None:
        raise ValueError("group needs torch.distributed; call init_process_group first")

    rank, world_size = (os.environ.get(name, "").strip() for name in ("RANK", "WORLD_SIZE"))
    if not rank and world_size in ("", "1"):
        return 0, 1, "the default"
    if not (rank.isdecimal() and world_size.isdecimal()):
        raise ValueError(
            f"RANK is {rank!r} and WORLD_SIZE is {world_size!r}; "
            "set both to numbers, or give rank and world_size"
        )
    return int(rank), int(world_size), "the environment"
