"""Notices a name in `fields=` that no row seems to have, which would give empty samples."""

import contextlib
import warnings
from array import array
from collections.abc import Iterator

from ultar_dataloader.errors import UltarError, UltarWarning
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.wording import listed, text_of
from ultar_dataloader.views.view import View

_RUN_ROWS = 256
_RUN_COUNT_MAX = 64
"""A run costs a read or two of an index. Looking at every row would make opening slow."""

_ALWAYS = {"__key__", "__url__", "__source__"}


def warn_of_unknown(view: View, names: tuple[str, ...]) -> None:
    wanted = {name.lower().removeprefix(".") for name in names} - _ALWAYS
    present: set[str] = set()
    shard_sets = [part.shard_set.with_all_fields() for part in view.parts]
    runs = ((shard_set, rows) for shard_set in shard_sets for rows in _runs(shard_set))
    # Whatever is wrong with an index is for the read that needs it to report.
    with contextlib.suppress(UltarError):
        while wanted - present and (run := next(runs, None)):
            present |= _fields(*run)
        if present and (unknown := sorted(wanted - present)):
            is_sampled = view.base.row_count > _RUN_ROWS * _RUN_COUNT_MAX
            rows_seen = "in a sample of the rows, none" if is_sampled else "no row"
            message = (
                f"fields= names {listed(unknown)}, which {rows_seen} has; the fields are "
                f"{listed(sorted(present), most=40)}"
            )
            warnings.warn(message, UltarWarning, stacklevel=3)


def _runs(shard_set: ShardSet) -> Iterator["range | array[int]"]:
    """The first row, which mostly settles it; then runs from all over."""
    count = shard_set.row_count
    yield range(min(count, 1))
    step = max(_RUN_ROWS, -(-count // _RUN_COUNT_MAX))
    starts = range(0, count, step)
    yield array("Q", [row for x in starts for row in range(x, min(x + _RUN_ROWS, count))])


def _fields(shard_set: ShardSet, rows: "range | array[int]") -> set[str]:
    listings = shard_set.lister().listings(rows, layout=True)
    return {text_of(field).lower().removeprefix(".") for x in listings for field in x.fields}
