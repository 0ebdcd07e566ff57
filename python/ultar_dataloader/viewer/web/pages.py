"""`Pages`: turns each request into a template and what that shows."""

import random
from typing import IO, Any, NamedTuple

from starlette.responses import RedirectResponse, Response

from ultar_dataloader.errors import UltarError, UnavailableError
from ultar_dataloader.util.wording import quoted, text_of
from ultar_dataloader.viewer.web import (
    addresses,
    batches,
    corrections,
    histograms,
    page_rows,
    ticks,
)
from ultar_dataloader.viewer.web.history import Log
from ultar_dataloader.viewer.web.page_rows import PAGE_ROWS
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.shelf import Shelf
from ultar_dataloader.viewer.web.tiles import FULL, TILE, tiles_of
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset
from ultar_dataloader.views.members import places_of

_TILES_MAX = 4 * PAGE_ROWS

_MEMBER_AGE_SECONDS = 2
"""A page has just looked for changes, which each of its pictures need not do again."""


class Rendering(NamedTuple):
    template: str
    values: dict[str, Any]
    status: int = 200


class Pages:
    def __init__(self, shelf: Shelf, arrays: batches.Arrays) -> None:
        self.shelf, self._arrays = shelf, arrays

    def samples(self, query: Query) -> Rendering:
        viewed = self.shelf.of(query)
        try:
            if "key" in query.given:
                return _grid(viewed, addresses.rows_of(viewed, query)[:_TILES_MAX])
            if query.whole("start", 0) >= (count := viewed.view.row_count):
                # The last page may have lost its rows to a deletion.
                last = {"start": str(max(0, count - PAGE_ROWS))}
                query = Query(query.given | last, page_rows.PARAMETERS)
            page = page_rows.page_of(viewed, query)
        except UnavailableError:
            raise
        except (PageError, UltarError) as error:
            return _grid(viewed, [], getattr(error, "status", 422), filter_problem=error)
        return _grid(viewed, page.rows, page=page)

    def go(self, query: Query) -> Rendering | Response:
        viewed = self.shelf.of(query)
        try:
            return RedirectResponse(_target(viewed, query), 303)
        except PageError as error:
            stayed = self.samples(query)
            return Rendering(stayed.template, stayed.values | {"go_problem": error}, error.status)

    def draw(self, query: Query) -> Response:
        """The seed goes into the URL, so that the same page can be seen again."""
        seed = random.randrange(10**9)
        return RedirectResponse(query.changed("/", random=seed, start=None, key=None), 303)

    def sample(self, query: Query) -> Rendering | Response:
        viewed = self.shelf.of(query)
        row, *others = addresses.rows_of(viewed, query)
        if others:
            return _grid(viewed, [row, *others][:_TILES_MAX])
        if not query.given.keys() >= {"key", "shard"} and (own := viewed.address(row)).key:
            return RedirectResponse(query.sample_url("/sample", own), 303)
        (shown,) = tiles_of(viewed, [row], FULL)
        around = page_rows.neighbours(viewed, query, row)
        values: dict[str, Any] = {"viewed": viewed, "sample": shown}
        values["around"] = [None if x is None else viewed.address(x) for x in around]
        if not shown.error:
            places = reversed(list(places_of(viewed.view, row)))
            values["places"] = {x.field: x for x in places}
            values["metadata"] = {x: viewed.values([row], x).tolist()[0] for x in viewed.queries}
        return Rendering("sample.html", values)

    def member(self, query: Query) -> tuple[IO[bytes], int, bytes]:
        """Its bytes, its size and its name."""
        viewed = self.shelf.of(query, age_seconds=_MEMBER_AGE_SECONDS)
        row, *others = addresses.rows_of(viewed, query)
        if others:
            raise PageError(f"Several rows have the key {quoted(query.given['key'])}.", 404)
        (found,) = viewed.members([row])
        if isinstance(found, UltarError):
            raise found
        field, size = found[1][query.whole("field", 0, most=len(found[1]) - 1)]
        return viewed.open(row, text_of(field).lower(), found[1]), size, found[0] + b"." + field

    def histograms(self, query: Query) -> Rendering:
        found = histograms.histograms_of(viewed := self.shelf.of(query), query)
        return Rendering("histograms.html", {"viewed": viewed, "histograms": found})

    def history(self, query: Query) -> Rendering:
        viewed = self.shelf.viewed(data := self.shelf.number_of(query))
        log, number = Log.of(viewed), query.whole("change", 0, least=1)
        if not (log and number):
            entries = log.entries() if log else []
            return Rendering(
                "history.html", {"entries": entries, "has_past": bool(viewed.view.base.past)}
            )
        change = log.change(number)
        values: dict[str, Any] = {"change": change, "differences": {}}
        if number > 1 and (edited := change.corrected + change.uncorrected):
            try:
                before, after = (self.shelf.viewed(data, x) for x in (number - 1, number))
                values["differences"] = corrections.differences(before, after, edited)
            except UltarError as error:
                # The shards of those versions may be gone.
                values["unread"] = str(error)
        return Rendering("change.html", values)

    def batch(self, query: Query) -> Rendering:
        values = batches.page(query, self.shelf, self._arrays)
        return Rendering("batch.html", values, 400 if values.get("problem") else 200)

    def ticks(self, query: Query) -> Rendering:
        """The browser has the ticks, and asks for `ticked` with them."""
        return Rendering("ticks_page.html", {})

    def ticked(self, query: Query, values: list[str]) -> Rendering:
        start, sections = query.whole("from", 0), []
        lists = [x for x in ticks.lists_of(self.shelf, values) if x.live]
        for each in lists:
            rows = [row for tick in each.live[start : start + _TILES_MAX] for row in tick.rows]
            tiles = tiles_of(each.viewed, rows, TILE)
            sections.append((each, Query({"data": str(each.number or "")}), tiles))
        has_more = any(len(x.live) > start + _TILES_MAX for x in lists)
        return Rendering(
            "ticked.html", {"sections": sections, "next_from": has_more and start + _TILES_MAX}
        )

    def gone(self, query: Query, values: list[str]) -> Response:
        """The ticks whose samples are deleted, one a line."""
        gone = (x for each in ticks.lists_of(self.shelf, values) for x in each.gone)
        return Response("\n".join(gone), media_type="text/plain")

    def keys(self, query: Query, values: list[str]) -> Response:
        lists = [x for x in ticks.lists_of(self.shelf, values) if x.live]
        if query.text("data"):
            lists = [x for x in lists if x.number == self.shelf.number_of(query)]
        if not lists:
            raise PageError("No sample is ticked, or all that were are deleted already.")
        if len(lists) > 1:
            return RedirectResponse("/ticks", 303)
        headers = {"Content-Disposition": f'attachment; filename="{lists[0].file_name}"'}
        return Response(lists[0].text(), headers=headers, media_type="text/plain")


def _grid(viewed: ViewedDataset, rows: list[int], status: int = 200, **more: Any) -> Rendering:
    values = {"viewed": viewed, "tiles": tiles_of(viewed, rows, TILE) if rows else []}
    return Rendering("samples.html", values | more, status)


def _target(viewed: ViewedDataset, query: Query) -> str:
    kind, typed = query.text("kind"), query.given.get("to", "")
    if not typed.strip():
        raise PageError("Give a row's number, a key or a shard to go to.")
    if kind == "shard":
        return query.url("/", start=page_rows.first_row_of_shard(viewed, typed.strip()))
    wanted = {"row" if kind == "row" else "key": typed, "data": query.text("data")}
    row, *others = addresses.rows_of(viewed, Query(wanted))
    if others:
        return query.url("/", key=typed)
    return Query(query.given).sample_url("/sample", viewed.address(row))
