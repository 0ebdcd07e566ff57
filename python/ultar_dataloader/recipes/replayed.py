"""`Replayed`: a job's rows, made from their edition and their shards, without the job's program.

It has the very rows in the same order, but only the fields of those shards.
"""

import numpy as np

from ultar_dataloader.errors import UnfollowableError
from ultar_dataloader.recipes import keepsakes
from ultar_dataloader.recipes.earlier import NO_ROWS, Earlier, Moves
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.pieces import Pieces
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.recipes.select import having
from ultar_dataloader.recipes.split import in_share
from ultar_dataloader.recipes.subset import Subset, compact
from ultar_dataloader.recipes.whole import Whole
from ultar_dataloader.recipes.windows import Windows
from ultar_dataloader.views.fields import require_fields
from ultar_dataloader.views.tokens.pieces import PieceView
from ultar_dataloader.views.tokens.tokens import Tokens
from ultar_dataloader.views.tokens.windows import Grid, WindowView
from ultar_dataloader.views.view import Numbers, View


class Replayed(Recipe):
    def __init__(self, edition: Edition, shards: Recipe) -> None:
        """`shards` has the rows of the edition's root. Raises `UnfollowableError`."""
        own = _step(edition, Replayed(edition.parent, shards)) if edition.parents else shards
        if own.view.row_count != edition.rows:
            raise UnfollowableError(
                f"it had {edition.rows:,} rows, and these shards give {own.view.row_count:,}"
            )
        super().__init__(own.view, *own.parents)
        self._own, self.edition = own, edition

    def _made_at(self, edition: Edition) -> Earlier:
        return self._own._made_at(edition)

    def recut(self, edition: Edition, parts: Numbers, like: Edition) -> Moves:
        return self._own.recut(edition, parts, like)


def root_of(edition: Edition) -> Edition:
    """That of the shards whose rows it takes."""
    return root_of(edition.parent) if edition.parents else edition


def shards_at(root: Edition, shards: Recipe) -> Recipe:
    """Raises `UnfollowableError` unless these shards have or had those rows."""
    if root.is_alike(shards.edition):
        return shards
    if len((earlier := shards.at(root)).erased):
        raise UnfollowableError("some of its rows have been purged since")
    return Whole(earlier.view())


def _step(edition: Edition, parent: Recipe) -> Recipe:
    if not (edition.cut and edition.tokens):
        return _Taken(edition, parent)
    (length, _, rest), (field, dtype) = edition.cut, edition.tokens
    require_fields("the state", [parent.view], [field])
    tokens = Tokens(parent.view, field, dtype)
    match rest:
        case "drop" | "pad":
            return Windows(WindowView(tokens, Grid.of(edition.cut), has_positions=False), parent)
        case _:
            return Pieces(PieceView(tokens, length, "split" if rest == "split" else "cut"), parent)


class _Taken(Subset):
    """Stands for a selection, a split, a join or a derivation."""

    def __init__(self, edition: Edition, parent: Recipe) -> None:
        if not edition.numbering:
            super().__init__(parent.view, None, parent)
            return
        numbers: Numbers | None = self._choose(parent.view, edition)
        if numbers is None or keepsakes.digest_of(numbers) != edition.numbering:
            numbers = keepsakes.kept(edition.numbering)
        if numbers is None or numbers.max(initial=-1) >= parent.view.row_count:
            raise UnfollowableError(
                "its rows were chosen by a join or by its program, and only its own cache lists "
                f"them, up to {keepsakes.REPLAYED_ROWS_MAX:,}; use its XDG_CACHE_HOME"
            )
        numbers = compact(numbers, parent.view)
        super().__init__(parent.view.subset(numbers), numbers, parent)

    def _choose(self, parent: View, edition: Edition) -> Numbers:
        if edition.share:
            return np.flatnonzero(in_share(parent, edition.share))
        return np.flatnonzero(having(parent, edition.having)) if edition.having else NO_ROWS
