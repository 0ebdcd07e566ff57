"""`Cut`: a recipe whose rows are cut from its parent's tokens, and so must know where those lay."""

import functools
from typing import Any

import numpy as np

from ultar_dataloader.errors import UltarError, UnfollowableError
from ultar_dataloader.recipes import keepsakes
from ultar_dataloader.recipes.earlier import Earlier
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.tokens.line import Line
from ultar_dataloader.views.tokens.tokens import Tokens
from ultar_dataloader.views.view import Numbers, View

_CHUNK_ROWS = 2**20
"""The starts of so many documents are kept together, which bounds the memory."""


class Cut(Recipe):
    def __init__(self, view: View, tokens: Tokens, parent: Recipe) -> None:
        super().__init__(view, parent)
        self._tokens = tokens

    def _notes(self) -> dict[str, Any]:
        """A purge would erase the lengths of its documents, so they go into the user's cache."""
        line = self._tokens.lines[0]
        tokens = self._tokens.fields[0], line.form.dtype.str
        notes = {"token_count": line.token_count, "tokens": tokens}
        if not self.view.base.past:
            return notes
        numbers, row_count = line.first_rows(), self._tokens.source.row_count
        table = np.append(numbers, line.positions(numbers))
        keepsakes.keep(table, digest := keepsakes.digest_of(table))

        def starts(first: int) -> Numbers:
            return line.positions(np.arange(first, min(first + _CHUNK_ROWS, row_count)))

        if len(numbers) <= row_count:
            for first in range(0, row_count, _CHUNK_ROWS):
                name = _chunk_name(digest, self.parents[0].edition, first)
                keepsakes.keep_as(name, functools.partial(starts, first))
        return notes | {"numbering": digest}

    def _parent_at(self, edition: Edition) -> Earlier:
        if not edition.parents or edition.token_count is None:
            raise UnfollowableError("the state does not tell where its tokens lay")
        return self.parents[0].at(edition.parent)

    def _positions_at(
        self, parent: Earlier, edition: Edition, wanted: Numbers
    ) -> tuple[Numbers, Numbers]:
        """Some of the parent's rows of then, and where each started. The last is the end.

        They are the wanted ones and more.
        """
        if len(parent.erased):
            numbers, positions = self._around_purged(parent, edition, wanted)
        else:
            line = self._line_of(parent)
            numbers = np.union1d(wanted, line.first_rows())
            positions = line.positions(numbers)
        if positions[-1] != edition.token_count or numbers[-1] != parent.row_count:
            raise UnfollowableError("the state's documents had other tokens")
        return numbers, positions

    def _around_purged(
        self, parent: Earlier, edition: Edition, wanted: Numbers
    ) -> tuple[Numbers, Numbers]:
        if (table := keepsakes.kept(edition.numbering)) is None:
            raise _unknown_lengths()
        known, starts = table.reshape(2, -1)
        if not len(inner := np.setdiff1d(wanted[wanted < known[-1]], known)):
            return known, starts
        line, erased, after = self._line_of(parent), parent.erased, known.searchsorted(inner)
        unerased = Runs.without(erased, parent.row_count)
        own = np.full(len(inner), -1)
        for anchors in (after - 1, after):
            is_clear = erased.searchsorted(known[anchors]) == erased.searchsorted(inner)
            here, there = (line.positions(unerased.count_below(x)) for x in (inner, known[anchors]))
            own[is_clear] = (starts[anchors] + here - there)[is_clear]
        # Between two purged documents of a stretch, neither of its ends tells where a row lay.
        if len(unknown := np.flatnonzero(own < 0)):
            own[unknown] = _kept_starts(edition, inner[unknown])
        return np.insert(known, after, inner), np.insert(starts, after, own)

    def _line_of(self, parent: Earlier) -> Line:
        try:
            return self._tokens.of_source(parent.view()).lines[0]
        except UltarError as error:
            raise UnfollowableError(f"its earlier tokens cannot be found: {error}") from None


def _kept_starts(edition: Edition, numbers: Numbers) -> Numbers:
    """Where some of its parent's rows started. They ascend."""
    chunks, edges = np.unique(numbers // _CHUNK_ROWS, return_index=True)
    found = []
    for chunk, own in zip(chunks.tolist(), np.split(numbers, edges[1:]), strict=True):
        name = _chunk_name(edition.numbering, edition.parent, chunk * _CHUNK_ROWS)
        if (starts := keepsakes.kept_as(name)) is None or len(starts) <= own[-1] % _CHUNK_ROWS:
            raise _unknown_lengths()
        found.append(starts[own % _CHUNK_ROWS])
    return np.concatenate(found)


def _chunk_name(digest: str | None, parent: Edition, first: int) -> str:
    """`digest` is that of the stretches, which other documents could have too."""
    return f"{digest} {parent.identity} {parent.payloads} {first}"


def _unknown_lengths() -> UnfollowableError:
    return UnfollowableError(
        f"the lengths of the purged documents are not known; {keepsakes.REMEDY}"
    )
