"""Judge results: against their targets, and against the other tools of their case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Metric,
    Results,
    Target,
    UnavailableError,
)

Measured = Sequence[tuple[Case, Results]]


@dataclass(frozen=True)
class Verdict:
    work: str
    target: Target
    measured: float | None

    @property
    def is_met(self) -> bool:
        return self.measured is not None and self.target.is_met_by(self.measured)

    @property
    def excess(self) -> float:
        """How far it is on the wrong side of its bound. No figure at all is the worst."""
        if self.measured is None:
            return math.inf
        return (self.measured - self.target.bound) * (1 if self.target.is_upper_bound else -1)


def verdicts(measured: Measured, *, by_scope: bool = False) -> list[Verdict]:
    """With `by_scope`, a target that cases share appears once, at its worst, after the others."""
    own: list[Verdict] = []
    shared: dict[tuple[str, str], list[Verdict]] = {}
    for case, results in measured:
        for target in case.targets:
            try:
                value = target.quantity(results)
            except (UnavailableError, ZeroDivisionError):
                value = None
            if by_scope and target.scope:
                verdict = Verdict(f"{target.scope}, at worst", target, value)
                shared.setdefault((target.scope, target.label), []).append(verdict)
            else:
                own.append(Verdict(case.title if by_scope else case.name, target, value))
    return own + [max(group, key=lambda verdict: verdict.excess) for group in shared.values()]


def merit(metric: Metric, value: float) -> float:
    """More is better, whatever the metric."""
    if metric is Metric.ROWS_PER_SECOND:
        return value
    return 1 / value if value else math.inf


class Rival(NamedTuple):
    tool: str
    contender: Contender
    lead: float
    """How many times better Ultar is. Below 1, it loses."""


def rivals(case: Case, results: Results) -> list[Rival]:
    """Each other tool at its best settings, the strongest first."""
    metric = case.compared_by
    if not results.values(ULTAR, metric):
        return []
    ours = merit(metric, results.figure(ULTAR, metric))
    found = [
        Rival(each.tool or each.name, each, ours / merit(metric, results.figure(each.name, metric)))
        for each in case.contenders
        if not each.is_ultar and results.values(each.name, metric)
    ]
    best: dict[str, Rival] = {}
    for rival in sorted(found, key=lambda rival: rival.lead):
        best.setdefault(rival.tool, rival)
    return list(best.values())
