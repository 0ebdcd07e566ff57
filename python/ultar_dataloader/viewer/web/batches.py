"""The Batch page: the samples that each rank got at a step."""

import itertools
from collections import defaultdict
from typing import Any, NamedTuple

from ultar_dataloader.dataset import dataset_of_view
from ultar_dataloader.errors import UltarError
from ultar_dataloader.viewer.web.jobs import Arrays, Job, JobSource, job_of
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.shelf import Shelf
from ultar_dataloader.viewer.web.tiles import TILE, Tile, tiles_of
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset
from ultar_dataloader.views.view import View

__all__ = ["Arrays", "page"]

_TILES_MAX = 192


class _Slot(NamedTuple):
    """One stored sample of a step. A window has one for each of its documents."""

    rank: int
    source: JobSource
    view: View
    row: int
    window: int | None


def page(query: Query, shelf: Shelf, arrays: Arrays) -> dict[str, Any]:
    values: dict[str, Any] = {"has_lengths": arrays.lengths is not None}
    try:
        if query.given.keys() & {"show", "state", "step"}:
            values |= _step(job_of(query, shelf, arrays), query)
    except (PageError, UltarError, IndexError, OverflowError, TypeError, ValueError) as error:
        # Whatever a stream refuses is in the form, which stays so that it can be mended.
        values["problem"] = str(error)[:1].upper() + str(error)[1:]
    return values


def _step(job: Job, query: Query) -> dict[str, Any]:
    step, start = query.whole("step", 0, least=-(2**62)), query.whole("from", 0)
    ranks = job.rows_at(step)
    slots = (
        _Slot(rank, source, stored, x, row if view.row_length else None)
        for rank, own in enumerate(ranks)
        for source, view, row in own
        for stored, rows in [view.origins(row)]
        for x in rows
    )
    shown = list(itertools.islice(slots, start, start + _TILES_MAX + 1))
    has_more, shown = len(shown) > _TILES_MAX, shown[:_TILES_MAX]
    tiles, by_rank = _tiles(shown), defaultdict(list)
    for rank, source, view, row, window in shown:
        link = Query({"data": str(source.number or ""), "version": str(source.version or "")})
        label = filter(None, [source.name, "" if window is None else f"window {window:,}"])
        by_rank[rank].append((tiles[view, row], link, ", ".join(label)))
    return {
        "ranks": dict(by_rank),
        "counts": list(map(len, ranks)),
        "step": step,
        "terms": {name: x for name, x in job.terms.items() if x is not None},
        "next_from": start + _TILES_MAX if has_more else None,
    }


def _tiles(slots: list[_Slot]) -> dict[tuple[View, int], Tile]:
    rows = defaultdict(set)
    for slot in slots:
        rows[slot.view].add(slot.row)
    return {
        (view, tile.row): tile
        for view, own in rows.items()
        for tile in tiles_of(ViewedDataset(dataset_of_view(view)), sorted(own), TILE)
    }
