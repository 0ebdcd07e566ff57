"""The vocabulary of the suite: metrics, contenders, targets, cases and their results."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

MB = 1_000_000
ULTAR = "ultar"


class UnavailableError(Exception):
    """This machine lacks something that a measurement needs, so it is left out."""


class MeasurementError(Exception):
    """A contender crashed, or gave other rows than the shards hold."""


class Metric(StrEnum):
    SECONDS = auto()
    ROWS_PER_SECOND = auto()
    PEAK_BYTES = auto()
    PEAK_GROWTH = auto()
    BYTES_READ = auto()
    AMPLIFICATION = auto()
    INDEX_BYTES_PER_ROW = auto()
    READS_PER_SEGMENT = auto()
    BYTES_ADDED = auto()
    PUSH_REQUESTS = auto()
    PULL_REQUESTS = auto()


Figures = dict[Metric, float]


@dataclass(frozen=True)
class Contender:
    name: str
    measure: Callable[[], Figures]
    is_peer: bool = False
    """Peers are what `--no-peers` drops; Ultar and the cheap baselines stay."""
    runs_once: bool = False


@dataclass
class Results:
    """Every run of one case, by contender, and why some contenders have none."""

    runs: dict[str, list[Figures]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def values(self, name: str, metric: Metric) -> list[float]:
        return [run[metric] for run in self.runs.get(name, []) if metric in run]

    def figure(self, name: str, metric: Metric) -> float:
        values = self.values(name, metric)
        if not values:
            raise UnavailableError(f"no {metric.replace('_', ' ')} for {name}")
        # A memory limit has to hold in the worst run, not only in the usual one.
        return max(values) if metric is Metric.PEAK_BYTES else statistics.median(values)


Quantity = Callable[[Results], float]


def figure(metric: Metric, *, name: str = ULTAR, unit: float = 1) -> Quantity:
    return lambda results: results.figure(name, metric) / unit


def ratio(metric: Metric, *, of: str, to: str) -> Quantity:
    return lambda results: results.figure(of, metric) / results.figure(to, metric)


@dataclass(frozen=True)
class Target:
    label: str
    quantity: Quantity
    bound: float
    is_upper_bound: bool

    def is_met_by(self, measured: float) -> bool:
        return measured <= self.bound if self.is_upper_bound else measured >= self.bound


def at_most(bound: float, label: str, quantity: Quantity) -> Target:
    return Target(label, quantity, bound, is_upper_bound=True)


def at_least(bound: float, label: str, quantity: Quantity) -> Target:
    return Target(label, quantity, bound, is_upper_bound=False)


def peak_at_most(megabytes: float) -> Target:
    return at_most(megabytes, "peak memory in MB", figure(Metric.PEAK_BYTES, unit=MB))


@dataclass(frozen=True)
class Case:
    name: str
    contenders: Sequence[Contender]
    targets: Sequence[Target]
    note: str = ""
    runs_only_by_name: bool = False
