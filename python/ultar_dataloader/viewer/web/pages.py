"""`Pages`: turns each request into a template and what that shows."""

import functools
import random
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

from starlette.responses import RedirectResponse, Response

from ultar_dataloader.dataset import Dataset
from ultar_dataloader.errors import UltarError
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.viewer.web import batches, browsing, histograms, showing
from ultar_dataloader.viewer.web.asking import PageError, Query
from ultar_dataloader.viewer.web.browsing import PAGE_ROWS
from ultar_dataloader.viewer.web.history import Log
from ultar_dataloader.viewer.web.source import Source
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
    at_version: Callable[[int], Dataset]


class Pages:
    def __init__(self, named: Sequence[Named], arrays: batches.Arrays) -> None:
        self.names = [each.name for each in named]
        self._named, self._arrays = named, arrays
        self._sources = [Source(each.dataset) for each in named]
        self._at = functools.lru_cache(_VERSIONS_OPEN_MAX + len(named))(self._open)
        self._histograms = functools.lru_cache(_VERSIONS_OPEN_MAX)(histograms.histograms_of)

    def number_of(self, query: Query) -> int:
        return query.whole("data", 0, most=len(self.names) - 1)

    def source(self, query: Query) -> Source:
        number, version = self.number_of(query), query.whole("version", 0, least=1)
        return self._at(number, version) if version else self._sources[number]

    def samples(self, query: Query) -> Rendering:
        source = self.source(query)
        if "key" in query.given:
            page = browsing.Page(
                browsing.rows_of_key(source, query.given["key"])[:_BATCH_TILES_MAX]
            )
        else:
            page = browsing.page_of(source, query)
        return Rendering(
            "samples.html",
            {
                "source": source,
                "tiles": showing.shown(source, page.rows, showing.TILE),
                "start": query.whole("start", 0),
                "next_start": page.next_start,
                "page_rows": PAGE_ROWS,
                "is_filtered": bool(browsing.Filter(source, query)),
            },
        )

    def go(self, query: Query) -> Response:
        source, kind = self.source(query), query.text("kind")
        if not query.text("to"):
            raise PageError("Give a row's number, a key or a shard to go to.")
        if kind == "shard":
            url = query.url("/", start=browsing.first_row_of_shard(source, query.text("to")))
        elif kind == "row":
            url = query.url("/sample", row=self._row(source, Query({"row": query.text("to")})))
        elif len(rows := browsing.rows_of_key(source, query.given["to"])) == 1:
            url = query.url("/sample", row=rows[0])
        else:
            url = query.url("/", key=query.given["to"])
        return RedirectResponse(url, 303)

    def draw(self, query: Query) -> Response:
        """The seed goes into the URL, so that the same page can be seen again."""
        seed = random.randrange(10**9)
        return RedirectResponse(query.changed("/", random=seed, start=None, key=None), 303)

    def sample(self, query: Query) -> Rendering:
        source = self.source(query)
        row = self._row(source, query)
        (shown,) = showing.shown(source, [row], showing.FULL)
        values: dict[str, Any] = {"source": source, "sample": shown}
        if not shown.error:
            places = reversed(list(places_of(source.view, row)))
            values["places"] = {x.field: (x.label, x.offset) for x in places}
            values["metadata"] = {x: source.values([row], x).tolist()[0] for x in source.queries}
        return Rendering("sample.html", values)

    def member(self, query: Query) -> tuple[IO[bytes], int, bytes]:
        """Its bytes, its size and its name."""
        source = self.source(query)
        (found,) = source.members([row := self._row(source, query)])
        if isinstance(found, UltarError):
            raise found
        field, size = found[1][query.whole("field", 0, most=len(found[1]) - 1)]
        return source.open(row, text_of(field).lower(), found[1]), size, found[0] + b"." + field

    def histograms(self, query: Query) -> Rendering:
        row_count, found = self._histograms(source := self.source(query))
        return Rendering(
            "histograms.html", {"source": source, "seen_count": row_count, "histograms": found}
        )

    def history(self, query: Query) -> Rendering:
        source = self._sources[self.number_of(query)]
        log, number = Log.of(source), query.whole("change", 0, least=1)
        if log and number:
            return Rendering("change.html", {"change": log.change(number)})
        values = {"entries": log.entries() if log else [], "has_past": bool(source.view.base.past)}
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
        job = batches.job_of(query, self._sources, self._at, self._arrays)
        step = query.whole("step", 0, least=-(2**62))
        ranks = job.stream.rows_at(step, workers=query.whole("workers", 0, most=1024))
        slots = [(rank, *slot) for rank, own in enumerate(ranks) for slot in own]
        start = query.whole("from", 0, most=len(slots) - 1)
        page = slots[start : start + _BATCH_TILES_MAX]
        tiles: dict[tuple[int, int], showing.Shown] = {}
        for i in {data or 0 for _, data, _ in page}:
            source = self._at(i, version) if (version := job.versions[i]) else self._sources[i]
            rows = sorted({row for _, data, row in page if (data or 0) == i})
            tiles |= {(i, x.row): x for x in showing.shown(source, rows, showing.TILE)}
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

    def _open(self, number: int, version: int) -> Source:
        if not Log.of(self._sources[number]):
            raise PageError("To see a version, start the viewer on the folder that has them.", 404)
        return Source(self._named[number].at_version(version))

    @staticmethod
    def _row(source: Source, query: Query) -> int:
        if not source.view.row_count:
            raise PageError("This dataset has no rows.", 404)
        return query.whole("row", 0, most=source.view.row_count - 1)
