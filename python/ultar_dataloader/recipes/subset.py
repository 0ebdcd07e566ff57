"""`Subset`: a recipe that takes some of its parent's rows."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from ultar_dataloader.errors import UltarError, UnfollowableError
from ultar_dataloader.recipes import keepsakes
from ultar_dataloader.recipes.earlier import Earlier
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.views.view import Numbers, View


class Subset(Recipe):
    """`numbers` are the rows that it takes of its first parent; None if it takes all, in order."""

    def __init__(self, view: View, numbers: "Numbers | None", *parents: Recipe) -> None:
        super().__init__(view, *parents)
        self._numbers = numbers

    @abstractmethod
    def _choose(self, parent: View, edition: Edition) -> Numbers:
        """The rows that it takes of a parent as that was at the edition."""

    def _notes(self) -> dict[str, Any]:
        if self._numbers is None:
            return {}
        digest = keepsakes.digest_of(self._numbers)
        rule, parts = self._rule_notes(), self.view.parts
        has_past = self.view.base.past or any(x.attachment and x.past for x, _ in parts)
        if has_past or (not rule and len(self._numbers) <= keepsakes.REPLAYED_ROWS_MAX):
            keepsakes.keep(self._numbers, digest)
        return {"numbering": digest, **rule}

    def _rule_notes(self) -> dict[str, Any]:
        """The fields of its edition by which its rows can be chosen again without its program."""
        return {}

    def _made_at(self, edition: Edition) -> Earlier:
        parent = self.parents[0].at(edition.parent)
        if edition.numbering and edition.parents:
            return parent.subset(self._numbers_at(parent, edition), self._numbers)
        if self._numbers is None:
            return parent
        return parent.subset(np.arange(parent.row_count), self._numbers)

    def _numbers_at(self, parent: Earlier, edition: Edition) -> Numbers:
        for numbers in self._guesses(parent, edition):
            if len(numbers) == edition.rows and keepsakes.digest_of(numbers) == edition.numbering:
                return numbers
        pairs = zip(self.edition.parents, edition.parents, strict=False)
        if all(today.is_alike(then) for today, then in pairs):
            raise UnfollowableError("its rows are chosen in another way than the state's were")
        if (kept := keepsakes.kept(edition.numbering)) is not None:
            return kept
        if len(parent.erased):
            raise UnfollowableError(
                f"it is not known any more which of the purged rows it had; {keepsakes.REMEDY}"
            )
        raise UnfollowableError("it does not choose the state's rows of the earlier version")

    def _guesses(self, parent: Earlier, edition: Edition) -> Iterator[Numbers]:
        try:
            numbers = parent.unerased[self._choose(parent.view(), edition)]
        except UltarError as error:
            raise UnfollowableError(f"it cannot be made of the earlier version: {error}") from None
        yield numbers
        yield np.union1d(numbers, parent.erased)


def compact(numbers: Numbers, parent: View) -> Numbers:
    """In the type of a part's rows, so that the view of a whole shard set shares the array."""
    return numbers.astype("i4" if parent.row_count < 2**31 else "i8", copy=False)
