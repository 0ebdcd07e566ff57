"""`Pages`: turns each request into a template and what that shows."""

import functools
import random
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

from starlette.responses import RedirectResponse, Response

from ultar_dataloader.dataset import Dataset
from ultar_dataloader.errors import UltarError
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.viewer.web import batches, histograms, page_rows
from ultar_dataloader.viewer.web.history import Log
from ultar_dataloader.viewer.web.page_rows import PAGE_ROWS
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.tiles import FULL, TILE, Tile, tiles_of
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset
from ultar_dataloader.views.members import places_of

_VERSIONS_OPEN_MAX = 4
_BATCH_TILES_MAX = 4 * PAGE_ROWS


class Rendering(NamedTuple):
    template: str
    values: dict[str, Any]


class Named(NamedTuple):
    """A dataset of the command line."""

    name: str
    dataset: Dataset
    reopen: Callable[..., Dataset]
    """It takes `version=`."""


class Pages:
    def __init__(self, named: Sequence[Named], arrays: batches.Arrays) -> None:
        self.names = [each.name for each in named]
        self._named, self._arrays = named, arrays
        self._all_viewed = [ViewedDataset(each.dataset) for each in named]
        self._at = functools.lru_cache(_VERSIONS_OPEN_MAX + len(named))(self._open)
        self._histograms = functools.lru_cache(_VERSIONS_OPEN_MAX)(histograms.histograms_of)

    def number_of(self, query: Query) -> int:
        return query.whole("data", 0, most=len(self.names) - 1)

    def viewed(self, query: Query) -> ViewedDataset:
        number, version = self.number_of(query), query.whole("version", 0, least=1)
        return self._at(number, version) if version else self._all_viewed[number]

    def samples(self, query: Query) -> Rendering:
        viewed = self.viewed(query)
        if "key" in query.given:
            page = page_rows.Page(
                page_rows.rows_of_key(viewed, query.given["key"])[:_BATCH_TILES_MAX]
            )
        else:
            page = page_rows.page_of(viewed, query)
        return Rendering(
            "samples.html",
            {
                "viewed": viewed,
                "tiles": tiles_of(viewed, page.rows, TILE),
                "start": query.whole("start", 0),
                "next_start": page.next_start,
                "page_rows": PAGE_ROWS,
                "is_filtered": bool(page_rows.Filter(viewed, query)),
            },
        )

    def go(self, query: Query) -> Response:
        viewed, kind = self.viewed(query), query.text("kind")
        if not query.text("to"):
            raise PageError("Give a row's number, a key or a shard to go to.")
        if kind == "shard":
            url = query.url("/", start=page_rows.first_row_of_shard(viewed, query.text("to")))
        elif kind == "row":
            url = query.url("/sample", row=self._row(viewed, Query({"row": query.text("to")})))
        elif len(rows := page_rows.rows_of_key(viewed, query.given["to"])) == 1:
            url = query.url("/sample", row=rows[0])
        else:
            url = query.url("/", key=query.given["to"])
        return RedirectResponse(url, 303)

    def draw(self, query: Query) -> Response:
        """The seed goes into the URL, so that the same page can be seen again."""
        seed = random.randrange(10**9)
        return RedirectResponse(query.changed("/", random=seed, start=None, key=None), 303)

    def sample(self, query: Query) -> Rendering:
        viewed = self.viewed(query)
        row = self._row(viewed, query)
        (shown,) = tiles_of(viewed, [row], FULL)
        values: dict[str, Any] = {"viewed": viewed, "sample": shown}
        if not shown.error:
            places = reversed(list(places_of(viewed.view, row)))
            values["places"] = {x.field: x for x in places}
            values["metadata"] = {x: viewed.values([row], x).tolist()[0] for x in viewed.queries}
        return Rendering("sample.html", values)

    def member(self, query: Query) -> tuple[IO[bytes], int, bytes]:
        """Its bytes, its size and its name."""
        viewed = self.viewed(query)
        (found,) = viewed.members([row := self._row(viewed, query)])
        if isinstance(found, UltarError):
            raise found
        field, size = found[1][query.whole("field", 0, most=len(found[1]) - 1)]
        return viewed.open(row, text_of(field).lower(), found[1]), size, found[0] + b"." + field

    def histograms(self, query: Query) -> Rendering:
        row_count, found = self._histograms(viewed := self.viewed(query))
        return Rendering(
            "histograms.html", {"viewed": viewed, "seen_count": row_count, "histograms": found}
        )

    def history(self, query: Query) -> Rendering:
        viewed = self._all_viewed[self.number_of(query)]
        log, number = Log.of(viewed), query.whole("change", 0, least=1)
        if log and number:
            return Rendering("change.html", {"change": log.change(number)})
        values = {"entries": log.entries() if log else [], "has_past": bool(viewed.view.base.past)}
        return Rendering("history.html", values)

    def batch(self, query: Query) -> Rendering:
        values: dict[str, Any] = {"has_lengths": self._arrays.lengths is not None}
        try:
            if query.given.keys() & {"show", "state", "step"}:
                values |= self._ranks(query)
        except (PageError, UltarError, IndexError, OverflowError, TypeError, ValueError) as error:
            # Whatever a stream refuses is in the form, which stays so that it can be mended.
            values["problem"] = str(error)
        return Rendering("batch.html", values)

    def _ranks(self, query: Query) -> dict[str, Any]:
        job = batches.job_of(query, self._all_viewed, self._at, self._arrays)
        step = query.whole("step", 0, least=-(2**62))
        ranks = job.stream.rows_at(step, workers=query.whole("workers", 0, most=1024))
        slots = [(rank, *slot) for rank, own in enumerate(ranks) for slot in own]
        start = query.whole("from", 0, most=len(slots) - 1)
        page = slots[start : start + _BATCH_TILES_MAX]
        tiles: dict[tuple[int, int], Tile] = {}
        for i in {data or 0 for _, data, _ in page}:
            viewed = self._at(i, version) if (version := job.versions[i]) else self._all_viewed[i]
            rows = sorted({row for _, data, row in page if (data or 0) == i})
            tiles |= {(i, x.row): x for x in tiles_of(viewed, rows, TILE)}
        by_rank: dict[int, list[Any]] = {}
        for rank, data, row in page:
            link = Query({"data": str(data or ""), "version": str(job.versions[data or 0] or "")})
            name = "" if data is None else (job.names or self.names)[data]
            by_rank.setdefault(rank, []).append((tiles[data or 0, row], link, name))
        stop = start + len(page)
        counts = list(map(len, ranks))
        return {
            "ranks": by_rank,
            "counts": counts,
            "step": step,
            "next_from": stop if stop < len(slots) else None,
        }

    def _open(self, number: int, version: int) -> ViewedDataset:
        if not Log.of(self._all_viewed[number]):
            raise PageError("To see a version, start the viewer on the folder that has them.", 404)
        return ViewedDataset(self._named[number].reopen(version=version))

    @staticmethod
    def _row(viewed: ViewedDataset, query: Query) -> int:
        if not viewed.view.row_count:
            raise PageError("This dataset has no rows.", 404)
        return query.whole("row", 0, most=viewed.view.row_count - 1)
