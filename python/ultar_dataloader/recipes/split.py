"""`Split`: one of the parts into which the hashes of their keys divide some rows."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.recipes.subset import Subset, compact
from ultar_dataloader.util.arguments import seed_of
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import Numbers, SlicedView, View


class Split(Subset):
    def __init__(self, parent: Recipe, parts: Numbers, number: int, rule: "_Rule") -> None:
        numbers = compact(np.flatnonzero(parts == number), parent.view)
        super().__init__(parent.view.subset(numbers), numbers, parent)
        self._number, self._rule = number, rule

    def _choose(self, parent: View, edition: Edition) -> Numbers:
        return np.flatnonzero(self._rule.parts(parent) == self._number)

    def _rule_notes(self) -> dict[str, Any]:
        share = self._rule.shares[self._number]
        numbers = self._rule.seed, share.start, share.stop
        return {"share": tuple(f"{min(x, 2**64 - 1):x}" for x in numbers)}


def in_share(view: View, share: Sequence[str]) -> Numbers:
    """A mask of the part that an edition names."""
    seed, *bounds = (int(x, 16) for x in share)
    mask: Numbers = _parts(view, seed, np.array(bounds, np.uint64)) == 1
    return mask


def split(parent: Recipe, fractions: Sequence[float], *, seed: int) -> list[Split]:
    if isinstance(parent.view, SlicedView) and parent.view.overlap > 1:
        raise ValueError(
            f"these windows share {parent.view.overlap} tokens with the next, so the parts of a "
            "split would too; split the documents, and cut windows from each part"
        )
    seed = seed_of(seed)
    rule = _Rule(list(fractions), seed, _hashes_of(parent, seed))
    parts = rule.parts(parent.view)
    return [Split(parent, parts, number, rule) for number in range(len(fractions))]


def _hashes_of(recipe: Recipe, seed: int) -> range:
    """Those that its rows can have. An earlier split with the same seed has left only some."""
    if isinstance(recipe, Split) and recipe._rule.seed == seed:
        return recipe._rule.shares[recipe._number]
    # Windows have hashes of their own.
    if recipe.parents and _is_sliced(recipe.parents[0]) == _is_sliced(recipe):
        return _hashes_of(recipe.parents[0], seed)
    return range(2**64)


def _is_sliced(recipe: Recipe) -> bool:
    return isinstance(recipe.view, SlicedView)


class _Rule:
    """Each part takes its share of the range of hashes, in order. Stored splits rely on that."""

    def __init__(self, fractions: list[float], seed: int, hashes: range) -> None:
        bounds = [hashes.start + x for x in _bounds(fractions, hashes.stop - hashes.start)]
        self._bounds = np.array([min(x, 2**64 - 1) for x in bounds], np.uint64)
        self.shares = [range(*x) for x in itertools.pairwise([hashes.start, *bounds, hashes.stop])]
        self.seed = seed

    def parts(self, view: View) -> Numbers:
        return _parts(view, self.seed, self._bounds)


def _parts(view: View, seed: int, bounds: Numbers) -> Numbers:
    """The number of each row's part."""
    if isinstance(view, SlicedView):
        return bounds.searchsorted(view.hashes(seed), "right")
    rows, kind = Distinct(view.parts[view.base_index]), np.min_scalar_type(len(bounds))
    chunks = [
        bounds.searchsorted(np.frombuffer(x.hashes, np.uint64), "right").astype(kind)
        for x in rows.listings(seeds=[seed])
    ]
    return rows.spread(np.concatenate([np.empty(0, kind), *chunks]))


def _bounds(fractions: list[float], count: int) -> list[int]:
    """Among so many hashes, the first of each part but the first."""
    if not all(math.isfinite(x) and x >= 0 for x in fractions) or not any(fractions):
        raise ValueError(f"fractions must be finite, not negative and not all 0, not {fractions}")
    if abs(sum(fractions) - 1) > 1e-6 and any(x != int(x) for x in fractions):
        raise ValueError(f"fractions must add up to 1, or be whole numbers, not {fractions}")
    # 0.1 means a tenth, so that [0.8, 0.1, 0.1] and [8, 1, 1] agree.
    exact = [Fraction(repr(float(x))) for x in fractions]
    return [count * before // sum(exact) for before in itertools.accumulate(exact[:-1])]
