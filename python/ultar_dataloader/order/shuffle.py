"""`Shuffle`: each row once an epoch, in the order of a permutation."""

from typing import NamedTuple, Self

from ultar_dataloader._core import Permutation, permute
from ultar_dataloader.views.view import Numbers


class Shuffle(NamedTuple):
    permutation: Permutation
    is_native: bool = True
    weights_digest: None = None
    leftovers: tuple[()] = ()

    def rows(self, places: Numbers) -> Numbers:
        permute(self.permutation, rows := places.astype("i8"), is_inverse=False)
        return rows

    def row_in(self, slot: int) -> int:
        return slot

    def places_of(self, rows: Numbers, epoch: int) -> Numbers:
        places: Numbers = rows.astype("i8") + epoch * self.permutation.row_count
        permute(self.permutation, places, is_inverse=True)
        return places

    def mean_of(self, values: Numbers) -> float:
        return float(values.sum(dtype="f8")) / max(1, len(values))

    def keep(self) -> None:
        pass

    def permuted(self, permutation: Permutation) -> Self:
        return self._replace(permutation=permutation)
