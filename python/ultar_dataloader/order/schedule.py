"""`Schedule`: the weights of a mix's sources at each position, as whole numbers."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ultar_dataloader.order.blend import Phase
from ultar_dataloader.util.arguments import choice, whole

_PERIOD_MAX = 2**30
"""The engine takes weights that sum to twice this, which leaves room for rounding up."""

Weights = Sequence[float] | Mapping[str, float]


class Schedule(NamedTuple):
    """The sources of a mix within a mix share its weight."""

    inner: Sequence[tuple[int, ...]]
    """For each thing that was mixed, the weights of its own sources."""
    weights: Mapping[int, Sequence[float]]
    """Of those things, from some positions on. Before the first, they count by their lengths."""
    is_by_length: bool = False
    """Whether weights are shares of the rows' lengths, and not of the rows."""

    @classmethod
    def parse(
        cls,
        inner: Mapping[Any, tuple[int, ...]],
        weights: Weights | None,
        schedule: Mapping[int, Weights] | None,
        by: str,
    ) -> Self:
        given = {whole("a position", at): each for at, each in (schedule or {}).items()}
        if weights is not None and given.setdefault(0, weights) is not weights:
            raise ValueError("give the first weights either as weights, or in the schedule at 0")
        listed = {at: _in_order(x, inner, is_whole=x is weights) for at, x in given.items()}
        return cls(list(inner.values()), listed, choice("by", by, ("rows", "length")) == "length")

    def phases(
        self, row_counts: Mapping[Any, int], means: Sequence[float] | None
    ) -> tuple[Phase, ...]:
        """`row_counts` has the sources' by their names, and `means` their rows' lengths."""
        rest = iter(row_counts.values())
        lengths = [sum(next(rest) for _ in own) for own in self.inner]
        phases = []
        for position, weights in sorted({0: lengths, **self.weights}.items()):
            pairs = zip(weights, self.inner, strict=True)
            parts = [weight * x / sum(own) for weight, own in pairs for x in own]
            if means and position in self.weights:
                parts = [part / (mean or 1) for part, mean in zip(parts, means, strict=True)]
            shares = _whole_shares(parts)
            for (name, count), share in zip(row_counts.items(), shares, strict=True):
                if share and not count:
                    raise ValueError(f"dataset {name!r} has no rows, so its weight must be 0")
            phases.append((position, shares))
        return tuple(phases)


def weights_at(phases: Sequence[Phase], position: int) -> tuple[int, ...]:
    return [phases[0][1], *(weights for at, weights in phases if at <= position)][-1]


def phases_from(phases: Sequence[Phase], position: int) -> tuple[Phase, ...]:
    return (position, weights_at(phases, position)), *(x for x in phases if x[0] > position)


def _in_order(weights: Weights, names: Collection[Any], *, is_whole: bool) -> list[float]:
    """In a schedule, a dataset that is not named has the weight 0."""
    if isinstance(weights, Mapping):
        if weights.keys() - names or (is_whole and len(weights) != len(names)):
            raise ValueError(f"weights are for {list(weights)} but the datasets are {list(names)}")
        return [weights.get(name, 0) for name in names]
    if len(listed := list(weights)) != len(names):
        raise ValueError(f"there are {len(listed)} weights for {len(names)} datasets")
    return listed


def _whole_shares(weights: Sequence[float]) -> tuple[int, ...]:
    """The smallest whole numbers in the same proportions. Checkpoints rely on the rounding."""
    from fractions import Fraction  # It imports decimal.

    if not all(math.isfinite(weight) and weight >= 0 for weight in weights) or not any(weights):
        raise ValueError(f"weights must be finite, not negative and not all 0, but are {weights}")
    exact = [Fraction(float(weight)) for weight in weights]
    total = sum(exact)
    ratios = [weight / total for weight in exact]
    # 0.1 means a tenth, not the float nearest to it.
    simple = [ratio.limit_denominator(10**6) for ratio in ratios]
    period = math.lcm(*(ratio.denominator for ratio in simple))
    is_kept = all(abs(a - b) <= b / 10**7 for a, b in zip(simple, ratios, strict=True))
    if is_kept and period <= _PERIOD_MAX:
        return tuple(int(ratio * period) for ratio in simple)
    return tuple(math.ceil(ratio * _PERIOD_MAX) for ratio in ratios)
