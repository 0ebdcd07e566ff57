"""`Draws`: the rows of an epoch in which each comes as often as its weight says."""

from array import array
from typing import Any

import numpy as np

from ultar_dataloader.stream.row_values import RowValues
from ultar_dataloader.util.hashing import short_hash

_UNIT = 2**24
"""Weights count in such parts, so that all machines add them up alike."""

_SLOT_COUNT_MAX = 2**52


class Draws:
    """An epoch is a permutation of slots. Checkpoints rely on their rows: they must never change.

    The first slots go to the whole parts of the weights. The others are points at equal distances
    on the line of all the fractions, from a start that differs by epoch. No fraction holds two.
    """

    def __init__(self, given: Any, row_count: int) -> None:
        values = RowValues("weights", given)
        values.require_count(row_count)
        weights = np.concatenate([np.empty(0), *values.numbers()])
        if weights.sum() > _SLOT_COUNT_MAX:
            raise ValueError(f"the weights add up to over {_SLOT_COUNT_MAX}; divide them")
        wholes = np.floor(weights)
        fractions = np.rint((weights - wholes) * _UNIT).astype(np.int64)
        self._whole_ends, self._fraction_ends = wholes.astype(np.int64).cumsum(), fractions.cumsum()
        self._whole_count, total = int(wholes.sum()), int(fractions.sum())
        count = (total + _UNIT // 2) // _UNIT
        count -= count * int(fractions.max(initial=0)) > total
        self._distance = total / max(1, count)
        self.slot_count = self._whole_count + count
        if row_count and self.slot_count <= (not self._whole_count):
            raise ValueError(
                f"the weights add up to {weights.sum():g}, but each is how often its row comes in "
                "an epoch; scale them, as with weights * len(weights) / weights.sum()"
            )
        self.digest = short_hash(self._whole_ends.data, self._fraction_ends.data)

    def rows(self, slots: "array[int]", positions: range, seed: int) -> "array[int]":
        numbers = np.frombuffer(slots, np.int64)
        rows = self._whole_ends.searchsorted(numbers, "right")
        is_extra = numbers >= self._whole_count
        epochs = (
            np.arange(positions.start, positions.stop, positions.step)[is_extra] // self.slot_count
        )
        # Steps of the golden ratio spread the epochs' starts evenly.
        turns = (epochs.astype(np.uint64) + np.uint64(seed % 2**32)) * np.uint64(0x9E3779B97F4A7C15)
        points = numbers[is_extra] - self._whole_count + (turns >> np.uint64(48)) / 2**16
        places = (points * self._distance).astype(np.int64).clip(max=self._fraction_ends[-1] - 1)
        rows[is_extra] = self._fraction_ends.searchsorted(places, "right")
        return array("Q", rows.tobytes())
