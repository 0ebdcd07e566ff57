"""Sets the read engine up for a stream and this machine. None of it affects the order."""

import os

from ultar_dataloader._core import Loader
from ultar_dataloader._rack import Rack
from ultar_dataloader.stream.options import Options
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.stream.schedule import Worker

_THREAD_COUNT_MAX = 2
"""With more, it is the building of Python's rows that sets the pace."""

_PAGE_BYTES = 4096
"""A smaller read brings whole neighbours along, so the cache pays within one epoch."""


def start(
    rack: Rack, options: Options, ordering: Ordering, worker: Worker, *, comes_again: bool
) -> Loader:
    """`comes_again` says whether rows are known to be read in more than one epoch."""
    # The consumer reads too when it would wait, and each worker is a consumer.
    spare_count = len(os.sched_getaffinity(0)) - 1 if worker.of == 1 else 1
    page_cache = options.page_cache
    if page_cache is None:
        page_cache = _has_small_reads(rack, ordering) or (comes_again and _fits_in_memory(rack))
    return rack.new_loader(
        budget_bytes=max(1, options.budget_bytes // worker.of),
        thread_count=max(1, min(spare_count, _THREAD_COUNT_MAX)),
        bypasses_cache=not page_cache,
    )


def _has_small_reads(rack: Rack, ordering: Ordering) -> bool:
    pairs = zip(rack.tables, ordering.sources, strict=True)
    return any(table.row_bytes * each.order.run_rows < _PAGE_BYTES for table, each in pairs)


def _fits_in_memory(rack: Rack) -> bool:
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return sum(table.row_bytes * table.row_count for table in rack.tables) < memory_bytes
