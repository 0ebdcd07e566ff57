"""`Order`: which of a source's rows stands at each place."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

from ultar_dataloader._core import Permutation
from ultar_dataloader.views.view import Numbers


class Order(Protocol):
    """It is immutable, and can be pickled."""

    @property
    def permutation(self) -> Permutation:
        """That of each epoch's slots. Its `row_count` is the length of an epoch."""

    @property
    def is_native(self) -> bool:
        """Whether each slot is the row of its number, so that the engine needs no help."""

    @property
    def leftovers(self) -> Sequence[Any]:
        """What it has of earlier orders, as `Leftover`s."""

    def rows(self, places: Numbers) -> Numbers: ...

    def row_in(self, slot: int) -> int:
        """A slot that is drawn at random gives each row as often as an epoch does."""


class WholeOrder(Order, Protocol):
    """One that has nothing but whole epochs of one dataset."""

    @property
    def weights_digest(self) -> str | None: ...

    def places_of(self, rows: Numbers, epoch: int) -> Numbers:
        """All places at which an epoch has any of these rows."""

    def mean_of(self, values: Numbers) -> float:
        """Over an epoch, of a value for each row."""

    def keep(self) -> None:
        """Put what a checkpoint cannot hold of it into the user's cache."""

    def permuted(self, permutation: Permutation) -> Self: ...
