"""`Windows`: rows of a fixed length over the tokens of its parent's rows."""

from typing import Any

import numpy as np

from ultar_dataloader.errors import UltarError
from ultar_dataloader.recipes import keepsakes
from ultar_dataloader.recipes.earlier import NO_ROWS, Earlier, Moves
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.recipe import Recipe, UnfollowableError
from ultar_dataloader.views.documents import Documents
from ultar_dataloader.views.runs import Runs, spread
from ultar_dataloader.views.view import Numbers
from ultar_dataloader.views.windows import WindowView


class Windows(Recipe):
    """An earlier edition keeps its grid. A window is gone if it touches a document that is."""

    view: WindowView

    def _notes(self) -> dict[str, Any]:
        grid = self._grid(self._counts())
        digest = keepsakes.digest_of(grid)
        if self.view.base.past:
            keepsakes.keep(grid, digest)
        return {"numbering": digest}

    def _made_at(self, edition: Edition) -> Earlier:
        if not edition.parents:
            raise UnfollowableError("the state does not tell where its windows lay")
        parent = self.parents[0].at(edition.parent)
        counts, today = self._counts_at(parent, edition), self._counts()
        if parent.moves.keeps_numbers(len(today)) and np.array_equal(counts, today):
            same = Earlier.of(self.view)
            return same._replace(moves=same.moves._replace(corrected_count=parent.moves[2]))
        numbers = np.flatnonzero(counts)
        rows, counts = parent.moves.rows[numbers], counts[numbers]
        # A correction that changes a document's length would shift all later windows.
        is_gone = np.append(today, 0)[rows] != counts
        now = np.where(is_gone, -1, np.append((today > 0).cumsum() - 1, -1)[rows])
        places = (np.append(column, 0)[now] for column in self.view.documents[1:3])
        view = self.view.over(Documents(counts.cumsum(), *places))
        gone = self._touching(view, is_gone)
        edges = np.append(0, np.stack([gone, gone + 1], axis=1))
        kept = Runs(edges, np.where(np.arange(len(edges)) % 2, -1, edges), view.row_count, "i8")
        moves = Moves(kept, gone, parent.moves.corrected_count, view)

        def nearest() -> Numbers:
            shifts = np.append(today.cumsum() - today, 0)[rows] - (counts.cumsum() - counts)
            starts = np.arange(view.row_count) * view.stride
            starts += shifts[view.documents.ends.searchsorted(starts, "right")]
            return (starts // view.stride).clip(0, self.view.row_count - 1)

        if len(parent.erased):
            return Earlier(moves, gone, lambda: view.subset(_present(kept)), nearest)
        return Earlier(moves, NO_ROWS, lambda: self.view.of_source(parent.view()), nearest)

    def _counts(self) -> Numbers:
        return self.view.documents.counts(self.parents[0].view.row_count)

    def _grid(self, counts: Numbers) -> Numbers:
        """All that decides which tokens each window has."""
        return np.append([self.view.length, self.view.stride], counts).cumsum()

    def _counts_at(self, parent: Earlier, edition: Edition) -> Numbers:
        if len(parent.erased):
            if (grid := keepsakes.kept(edition.numbering)) is None:
                raise UnfollowableError(
                    f"the lengths of the purged documents are not known; {keepsakes.REMEDY}"
                )
            counts = np.diff(grid)[1:]
        else:
            try:
                counts = self.view.of_source(parent.view()).documents.counts(parent.row_count)
            except UltarError as error:
                raise UnfollowableError(f"its earlier windows cannot be cut: {error}") from None
        if keepsakes.digest_of(self._grid(counts)) != edition.numbering:
            raise UnfollowableError("the state's windows were cut in another way")
        return counts

    @staticmethod
    def _touching(view: WindowView, is_gone: Numbers) -> Numbers:
        ends = view.documents.ends
        starts, stops = np.append(0, ends)[:-1][is_gone], ends[is_gone]
        firsts = np.maximum(0, (starts - view.length) // view.stride + 1)
        counts = (np.minimum(view.row_count, -(-stops // view.stride)) - firsts).clip(0)
        return np.unique(spread(firsts, counts))


def _present(rows: Runs) -> Numbers:
    return np.flatnonzero(np.asarray(rows) >= 0)
