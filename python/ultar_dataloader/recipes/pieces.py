"""`Pieces`: its parent's rows, split or cut so that each fits into a plan's group."""

from typing import Any

import numpy as np

from ultar_dataloader.errors import UnfollowableError
from ultar_dataloader.recipes.cut import Cut
from ultar_dataloader.recipes.earlier import Earlier
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.views.runs import spread
from ultar_dataloader.views.tokens.pieces import PieceView, piece_counts


class Pieces(Cut):
    """A piece is gone if its document is, or has another number of pieces now."""

    view: PieceView

    def __init__(self, view: PieceView, parent: Recipe) -> None:
        super().__init__(view, view.tokens, parent)

    def _notes(self) -> dict[str, Any]:
        view = self.view
        return super()._notes() | {"cut": (view.capacity, view.capacity, view.too_long)}

    def _made_at(self, edition: Edition) -> Earlier:
        parent, view = self._parent_at(edition), self.view
        _, positions = self._positions_at(parent, edition, np.arange(parent.row_count + 1))
        capacity, _, too_long = edition.cut or (0, 0, "")
        if capacity != view.capacity and too_long == "split":
            raise UnfollowableError("its documents were split at another capacity")
        counts = piece_counts(
            np.diff(positions), capacity, "split" if too_long == "split" else "cut"
        )
        if counts.sum() != edition.rows:
            raise UnfollowableError("the state's rows were cut in another way")
        documents = np.asarray(parent.moves.rows)
        is_there = (documents >= 0) & (np.append(np.diff(view.firsts), 0)[documents] == counts)
        rows = np.where(np.repeat(is_there, counts), spread(view.firsts[documents], counts), -1)
        moves = parent.moves._replace(rows=rows, gone=np.flatnonzero(rows < 0))
        erased = spread((counts.cumsum() - counts)[parent.erased], counts[parent.erased])
        return Earlier(moves, erased, lambda: view.of_source(parent.view()))
