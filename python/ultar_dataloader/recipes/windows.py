"""`Windows`: rows of a fixed length over the tokens of its parent's rows."""

import functools
from typing import Any

import numpy as np

from ultar_dataloader.recipes.cut import Cut
from ultar_dataloader.recipes.earlier import NO_PARTS, NO_ROWS, Earlier, Moves, Recut
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.views.runs import Runs, spread
from ultar_dataloader.views.tokens.line import Overlaps
from ultar_dataloader.views.tokens.routes import Relaid
from ultar_dataloader.views.tokens.windows import Grid, WindowView
from ultar_dataloader.views.view import Numbers


class Windows(Cut):
    """An earlier edition keeps its grid. A window is gone if it touches a document that is."""

    view: WindowView

    def __init__(self, view: WindowView, parent: Recipe) -> None:
        super().__init__(view, view.tokens, parent)

    def _notes(self) -> dict[str, Any]:
        length, stride, tail = self.view.grid
        return super()._notes() | {"cut": (length, stride, tail)}

    def _made_at(self, edition: Edition) -> Earlier:
        parent, today = self._parent_at(edition), self.view.grid
        grid = Grid.of(edition.cut or today)
        route, is_gone = self._route(parent, edition)
        corrected_count = parent.moves.corrected_count
        is_in_place = not is_gone.any() and np.array_equal(route.starts, route.bounds[:-1])
        if is_in_place and (grid, route.token_count) == (today, self._tokens.lines[0].token_count):
            same = Earlier.of(self.view)
            return same._replace(moves=same.moves._replace(corrected_count=corrected_count))

        view = self.view.along(route, grid)
        moves = _moves(view, route, is_gone, None if grid == today else today, NO_PARTS)
        moves = moves._replace(corrected_count=corrected_count)

        def nearest() -> Numbers:
            starts = np.arange(view.row_count) * grid.stride
            places = route.bounds.searchsorted(starts, "right") - 1
            starts += route.starts[places] - route.bounds[places]
            return (starts // today.stride).clip(0, self.view.row_count - 1)

        if len(parent.erased):
            present = np.flatnonzero(np.asarray(moves.rows) >= 0)
            return Earlier(moves, moves.gone, lambda: view.subset(present), nearest)
        return Earlier(moves, NO_ROWS, lambda: self.view.of_source(parent.view(), grid), nearest)

    def recut(self, edition: Edition, parts: Numbers, like: Edition) -> Moves:
        if not (edition.cut and like.cut):
            return super().recut(edition, parts, like)
        route, is_gone = self._route(self._parent_at(edition), edition)
        view = self.view.along(route, Grid.of(edition.cut))
        return _moves(view, route, is_gone, Grid.of(like.cut), parts)

    def _route(self, parent: Earlier, edition: Edition) -> tuple[Relaid, Numbers]:
        """From the line of then to today's, and which of its stretches have gone."""
        line, runs = self._tokens.lines[0], Runs.of(parent.moves.rows, parent.row_count)
        wanted = np.union1d(runs.starts, runs.crossings(line.first_rows())).astype("i8")
        numbers, bounds = self._positions_at(parent, edition, wanted)
        rows = runs[numbers[:-1]].astype("i8")
        is_there = rows >= 0
        starts = line.positions(rows * is_there)
        stops = line.positions((rows + np.diff(numbers)) * is_there)
        # A correction that changes a document's length would shift all later windows.
        return Relaid(bounds, starts), stops - starts != np.diff(bounds)


def _moves(
    view: WindowView, route: Relaid, is_gone: Numbers, new: Grid | None, parts: Numbers
) -> Moves:
    """For the windows along a route. With a new grid, they are cut anew after those `parts`."""
    gone, recut = _touching(view, route.bounds[:-1][is_gone], route.bounds[1:][is_gone]), None
    if new:
        found = Overlaps.of(route.bounds, *parts.T)
        parts = np.delete(parts, found.owners[is_gone[found.places]], axis=0)
        recut = Recut(new.stride, functools.partial(view.recut, new, parts))
        # A padded window has too few tokens to stand among the others, so it goes as a part.
        gone = np.union1d(gone, np.arange(view.grid.whole_count(route.token_count), view.row_count))
    edges = np.append(0, np.stack([gone, gone + 1], axis=1))
    kept = Runs(edges, np.where(np.arange(len(edges)) % 2, -1, edges), view.row_count, "i8")
    return Moves(kept, gone, view=view, recut=recut)


def _touching(view: WindowView, starts: Numbers, stops: Numbers) -> Numbers:
    length, stride, _ = view.grid
    has_tokens = stops > starts
    firsts = np.maximum(0, (starts[has_tokens] - length) // stride + 1)
    counts = (np.minimum(view.row_count, -(-stops[has_tokens] // stride)) - firsts).clip(0)
    return np.unique(spread(firsts, counts))
