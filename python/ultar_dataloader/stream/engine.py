"""Sets the read engine up for a stream and this machine. None of it affects the order."""

from ultar_dataloader._core import Caching, Loader
from ultar_dataloader.order import blocks
from ultar_dataloader.stream.description import Description
from ultar_dataloader.util import machine
from ultar_dataloader.util.log import warn
from ultar_dataloader.views.reader import RowReader, default_budget_bytes

_THREAD_COUNT_MAX = 2
"""With more, it is the building of Python's rows that sets the pace."""

_PAGE_BYTES = 4096
"""A smaller read brings whole neighbours along, so the cache pays within one epoch."""

_DISK_READ_BYTES = 2**15
"""A local disk gives whole pages, which would add too much to a smaller read."""


def start(
    description: Description, reader: RowReader, *, budget_bytes: int, worker_count: int, epoch: int
) -> Loader:
    # The consumer reads too when it would wait, and each worker is a consumer.
    spare_count = machine.rank_core_count() - 1 if worker_count == 1 else 1
    return reader.new_loader(
        budget_bytes=budget_bytes,
        thread_count=max(1, min(spare_count, _THREAD_COUNT_MAX)),
        is_shuffled=description.arrangement.options.shuffle is True,
        caching=_caching(description, reader, epoch),
    )


def stage_bytes(description: Description, world_size: int, worker_count: int) -> int:
    """A worker's budget for reading. A pool gets as much again for what it has processed."""
    stage_count = worker_count * (1 + description.options.has_pool)
    return max(1, _rank_bytes(description, world_size) // stage_count)


def check_blocks(description: Description, world_size: int, *, worker_count: int) -> None:
    """Warn if the ranks' workers would fetch the same pages."""
    blend, reader_count = description.arrangement.first_blend, world_size * worker_count
    problem = None
    if len(blend.strands) > 1:
        if blend.has_runs and reader_count > 1:
            problem = "in a mix, the readers (ranks times workers) have no lanes of their own"
    elif description.arrangement.options.shuffle == "blocks":
        problem = blocks.waste(
            blend.strands[0].order.permutation,
            description.reader.views[0],
            world_size=world_size,
            reader_count=reader_count,
            budget_bytes=_rank_bytes(description, world_size),
        )
    if problem:
        warn(f'shuffle="blocks" cannot keep its read amplification low: {problem}')


def _rank_bytes(description: Description, world_size: int) -> int:
    """By default it has room for long remote runs, which are otherwise split into many requests:
    for one lap that is being delivered, and one that is being read.
    """
    blend, reader = description.arrangement.first_blend, description.reader
    if description.options.budget_bytes is not None:
        return description.options.budget_bytes
    if not (reader.is_remote and blend.has_runs):
        return default_budget_bytes()
    own_bytes = blocks.own_bytes(blend.strands[0].order.permutation, reader.views[0], world_size)
    return max(default_budget_bytes(), min(3 * own_bytes, machine.rank_memory_bytes() // 4))


def _caching(description: Description, reader: RowReader, epoch: int) -> Caching:
    """Filling the page cache takes more CPU than the rest of a read, so it has to be of use."""
    arrangement, page_cache = description.arrangement, description.options.page_cache
    if page_cache is not None:
        return Caching.KEEP if page_cache else Caching.BYPASS
    pairs = zip(description.reader.views, arrangement.first_blend.strands, strict=True)
    read_bytes = min(view.row_bytes * x.order.permutation.run_rows for view, x in pairs)
    comes_again = epoch > 0 or arrangement.options.epochs != 1 or arrangement.schedule
    if read_bytes < _PAGE_BYTES or (comes_again and _fits_in_memory(reader)):
        return Caching.KEEP
    is_large = read_bytes >= _DISK_READ_BYTES and not reader.has_slices
    return Caching.BYPASS if is_large else Caching.BYPASS_REMOTE


def _fits_in_memory(reader: RowReader) -> bool:
    return sum(view.row_bytes * view.row_count for view in reader.views) < machine.memory_bytes()
