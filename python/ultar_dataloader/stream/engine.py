"""Sets the read engine up for a stream and this machine. None of it affects the order."""

from ultar_dataloader._core import Loader
from ultar_dataloader.stream import blocks
from ultar_dataloader.stream.options import Options
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.stream.schedule import Worker
from ultar_dataloader.util import machine
from ultar_dataloader.views.reader import RowReader, default_budget_bytes

_THREAD_COUNT_MAX = 2
"""With more, it is the building of Python's rows that sets the pace."""

_PAGE_BYTES = 4096
"""A smaller read brings whole neighbours along, so the cache pays within one epoch."""


def start(
    reader: RowReader, options: Options, ordering: Ordering, worker: Worker, *, comes_again: bool
) -> Loader:
    """`comes_again` says whether rows are known to be read in more than one epoch."""
    # The consumer reads too when it would wait, and each worker is a consumer.
    spare_count = machine.rank_core_count() - 1 if worker.of == 1 else 1
    page_cache = options.page_cache
    if page_cache is None:
        page_cache = _has_small_reads(reader, ordering) or (comes_again and _fits_in_memory(reader))
    return reader.new_loader(
        budget_bytes=stage_bytes(reader, options, ordering, worker),
        thread_count=max(1, min(spare_count, _THREAD_COUNT_MAX)),
        is_shuffled=options.shuffle is True,
        bypasses_cache=not page_cache,
    )


def stage_bytes(reader: RowReader, options: Options, ordering: Ordering, worker: Worker) -> int:
    """A worker's budget for reading. A pool gets as much again for what it has processed."""
    return max(1, budget_bytes(reader, options, ordering) // worker.of // (1 + options.has_pool))


def budget_bytes(reader: RowReader, options: Options, ordering: Ordering) -> int:
    """A rank's budget. By default it has room for long remote runs, which are otherwise split
    into many requests: for one window that is being delivered, and one that is being read.
    """
    if options.budget_bytes is not None:
        return options.budget_bytes
    if not (reader.is_remote and ordering.has_runs):
        return default_budget_bytes()
    own_bytes = blocks.own_bytes(ordering.sources[0].order, reader.views[0], options.world_size)
    return max(default_budget_bytes(), min(3 * own_bytes, machine.rank_memory_bytes() // 4))


def _has_small_reads(reader: RowReader, ordering: Ordering) -> bool:
    pairs = zip(reader.views, ordering.sources, strict=True)
    return any(view.row_bytes * each.order.run_rows < _PAGE_BYTES for view, each in pairs)


def _fits_in_memory(reader: RowReader) -> bool:
    return sum(view.row_bytes * view.row_count for view in reader.views) < machine.memory_bytes()
