"""`Weighted`: an order in which each row comes as often as its weight says."""

import copy
from typing import Any, Self

import numpy as np

from ultar_dataloader._core import Permutation
from ultar_dataloader.order.row_values import RowValues
from ultar_dataloader.order.shuffle import Shuffle
from ultar_dataloader.recipes import keepsakes
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.views.runs import spread
from ultar_dataloader.views.view import Numbers

_UNIT = 2**24
"""Weights count in such parts, so that all machines add them up alike."""

_SLOT_COUNT_MAX = 2**52


class Weighted:
    """An epoch is a permutation of slots.

    The first slots go to the whole parts of the weights. The others are points at equal distances
    on the line of all the fractions, from a start that differs by epoch. No fraction holds two.
    """

    is_native = False
    leftovers = ()

    def __init__(self, wholes: Numbers, fractions: Numbers) -> None:
        self._whole_ends, self._fraction_ends = wholes.cumsum(), fractions.cumsum()
        self._whole_count, total = int(wholes.sum()), int(fractions.sum())
        count = (total + _UNIT // 2) // _UNIT
        count -= count * int(fractions.max(initial=0)) > total
        self._distance = total / max(1, count)
        self.permutation = Permutation(self._whole_count + count, seed=0)
        self.row_count = len(wholes)
        self.weights_digest = short_hash(self._whole_ends.data, self._fraction_ends.data)
        self._is_kept = False

    @classmethod
    def of(cls, given: Any, row_count: int) -> Self:
        values = RowValues("weights", given)
        values.require_count(row_count)
        weights = np.concatenate([np.empty(0), *values.numbers()])
        if weights.sum() > _SLOT_COUNT_MAX:
            raise ValueError(f"the weights add up to over {_SLOT_COUNT_MAX}; divide them")
        wholes = np.floor(weights)
        order = cls(wholes.astype("i8"), np.rint((weights - wholes) * _UNIT).astype("i8"))
        if row_count and order.permutation.row_count <= (not order._whole_count):
            raise ValueError(
                f"the weights add up to {weights.sum():g}, but each is how often its row comes in "
                "an epoch; scale them, as with weights * len(weights) / weights.sum()"
            )
        return order

    @classmethod
    def of_sums(cls, sums: Numbers) -> Self:
        """From what `keep` has kept."""
        return cls(*np.diff(sums.reshape(2, -1), prepend=0))

    def weights(self) -> Numbers:
        wholes, fractions = np.diff([self._whole_ends, self._fraction_ends], prepend=0)
        weights: Numbers = wholes + fractions / _UNIT
        return weights

    def mean_of(self, values: Numbers) -> float:
        weights = self.weights()
        return float((weights * values).sum() / (weights.sum() or 1))

    def keep(self) -> None:
        if not self._is_kept:
            keepsakes.keep(np.append(self._whole_ends, self._fraction_ends), self.weights_digest)
            self._is_kept = True

    def rows(self, places: Numbers) -> Numbers:
        slots = Shuffle(self.permutation).rows(places)
        return self._rows_in(slots, places // self.permutation.row_count)

    def row_in(self, slot: int) -> int:
        return int(self._rows_in(np.array([slot]), np.array([0]))[0])

    def places_of(self, rows: Numbers, epoch: int) -> Numbers:
        starts = np.where(rows > 0, self._whole_ends[rows - 1], 0)
        slots = spread(starts, self._whole_ends[rows] - starts)
        if self._distance:
            # A fraction's point is one of the last few before its end.
            last = (self._fraction_ends[rows] / self._distance).astype("i8") + self._whole_count
            near = np.unique(last[:, None] + np.arange(-2, 2))
            near = near[(near >= self._whole_count) & (near < self.permutation.row_count)]
            is_own = np.isin(self._rows_in(near, np.full(len(near), epoch)), rows)
            slots = np.append(slots, near[is_own])
        return Shuffle(self.permutation).places_of(slots, epoch)

    def permuted(self, permutation: Permutation) -> Self:
        other = copy.copy(self)
        other.permutation = permutation
        return other

    def _rows_in(self, slots: Numbers, epochs: Numbers) -> Numbers:
        rows = self._whole_ends.searchsorted(slots, "right")
        is_extra = slots >= self._whole_count
        # Steps of the golden ratio spread the epochs' starts evenly.
        turns = epochs[is_extra].astype(np.uint64) + np.uint64(self.permutation.seed % 2**32)
        turns *= np.uint64(0x9E3779B97F4A7C15)
        points = slots[is_extra] - self._whole_count + (turns >> np.uint64(48)) / 2**16
        sums = (points * self._distance).astype("i8").clip(max=self._fraction_ends[-1] - 1)
        rows[is_extra] = self._fraction_ends.searchsorted(sums, "right")
        return rows
