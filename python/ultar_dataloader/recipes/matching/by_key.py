"""Pairs the rows of two views by 128-bit hashes of their keys, from the indexes alone.

The engine compares the keys themselves when it reads a joined row.
"""

import numpy as np
from numpy.typing import NDArray

from ultar_dataloader.keys.lookup import ambiguous
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import Numbers, View

_SEEDS = (1, 2)


def match(left: View, right: View) -> Numbers:
    """Return the right side's row for each of the left's, or -1."""
    sides = [_Side(left), _Side(right)]
    ours, theirs = sides
    partners = np.full(len(ours.order), -1, np.int32 if right.row_count < 2**31 else np.int64)
    mine, other = pairs(ours.hashes, theirs.hashes)
    for side, places in zip(sides, (mine, other), strict=True):
        side.refuse_repeats(places)
    # A row that a selection has several times is one partner, under its first number.
    numbers = np.empty(len(theirs.order), partners.dtype)
    numbers[theirs.rows.spread(np.arange(len(numbers)))[::-1]] = np.arange(right.row_count)[::-1]
    partners[ours.order[mine]] = numbers[theirs.order[other]]
    return ours.rows.spread(partners)


class _Side:
    """A view's distinct rows in the order of their hashes."""

    def __init__(self, view: View) -> None:
        self.rows = Distinct(view.parts[view.base_index])
        self.hashes = self.rows.hashes(_SEEDS)
        self.order = sorted_order(self.hashes)

    def refuse_repeats(self, places: Numbers) -> None:
        """A key that finds no partner may repeat, as nothing has to be chosen for it."""
        is_repeated = np.zeros(len(self.order), bool)
        is_repeated[:-1] = (self.hashes[:, 1:] == self.hashes[:, :-1]).all(axis=0)
        repeats = places[is_repeated[places]]
        if not len(repeats):
            return
        place = repeats[np.argmin(self.order[repeats])]
        same = np.sort(self.order[(self.hashes == self.hashes[:, [place]]).all(axis=0)])
        rows = [int(self.rows.rows[i]) for i in same]
        remedy = "a join needs each key once on each side, so remove the others, or join in parts"
        raise ambiguous(self.rows.shard_set, self.rows.key(same[0]), rows, remedy)


def sorted_order(hashes: NDArray[np.uint64]) -> Numbers:
    """Sort pairs of hashes in place, and return where each was."""
    first, second = hashes
    order = np.argsort(first)
    first[:], second[:] = first[order], second[order]
    if ((first[1:] == first[:-1]) & (second[1:] < second[:-1])).any():
        finer = np.lexsort((second, first))
        order, second[:] = order[finer], second[finer]
    return order


def pairs(left: NDArray[np.uint64], right: NDArray[np.uint64]) -> tuple[Numbers, Numbers]:
    """The places in `left` whose hashes `right` has, and the first such place there for each."""
    mine, other = np.arange(left.shape[1]), np.searchsorted(right[0], left[0])
    found = [(mine[:0], other[:0])]
    # Only keys whose first hashes collide take a second round.
    while len(mine):
        is_near = other < right.shape[1]
        is_near[is_near] = right[0][other[is_near]] == left[0][mine[is_near]]
        mine, other = mine[is_near], other[is_near]
        is_same = right[1][other] == left[1][mine]
        found.append((mine[is_same], other[is_same]))
        mine, other = mine[~is_same], other[~is_same] + 1
    return np.concatenate([x for x, _ in found]), np.concatenate([y for _, y in found])
