"""The vocabulary of the suite: metrics, contenders, targets, cases and their results."""

import statistics
from collections.abc import Callable, Iterable, Sequence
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
    INDEX_PERCENT = auto()
    READS_PER_SEGMENT = auto()
    BYTES_ADDED = auto()
    PUSH_REQUESTS = auto()
    PULL_REQUESTS = auto()
    SHARE_ADDED = auto()
    REQUESTS = auto()
    PAYLOAD_REQUESTS = auto()
    REFUSED_REQUESTS = auto()
    ROWS = auto()
    ROWS_LOST = auto()
    ROWS_REPEATED = auto()
    PICKLE_BYTES = auto()
    READS_PER_ROW = auto()
    THREADS = auto()
    PERCENT_WASTED = auto()
    CPU_SECONDS = auto()
    DECIBELS = auto()
    PERCENT_LOCKED = auto()
    TIMES_SLOWER = auto()


JUDGED_AT_WORST = {
    Metric.PEAK_BYTES,
    Metric.REQUESTS,
    Metric.PAYLOAD_REQUESTS,
    Metric.REFUSED_REQUESTS,
}
"""A limit on these has to hold in the worst run, not only in the usual one."""

Figures = dict[Metric, float]


@dataclass(frozen=True)
class Contender:
    name: str
    measure: Callable[[], Figures]
    is_peer: bool = False
    """A tool for the same job. What is neither that nor Ultar is a baseline, which does less."""
    runs_once: bool = False
    is_optional: bool = False
    """It is slow and in no target, so it runs only with `--slow-peers`."""
    tool: str = ""
    """Joins the settings of one tool, of which the docs show the best."""

    @property
    def is_ultar(self) -> bool:
        return self.name.startswith(ULTAR)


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
        return max(values) if metric in JUDGED_AT_WORST else statistics.median(values)

    def medians(self, names: Iterable[str], metric: Metric) -> list[float]:
        """Of those that took part. One that failed might have been the best, so it is an error."""
        names = list(names)
        tried = [name for name in names if name in self.runs or name in self.failed]
        return [self.figure(name, metric) for name in tried or names]

    def spread(self, name: str, metric: Metric) -> float | None:
        """The range of the runs, as a share of their median. One run has none."""
        values = self.values(name, metric)
        if len(values) < 2 or not (median := statistics.median(values)):
            return None
        return (max(values) - min(values)) / median


Quantity = Callable[[Results], float]
"""It may use nothing but the results, because stored ones are judged again without the data."""


def figure(metric: Metric, *, name: str = ULTAR, unit: float = 1) -> Quantity:
    return lambda results: results.figure(name, metric) / unit


def ratio(metric: Metric, *, of: str, to: str) -> Quantity:
    return lambda results: results.figure(of, metric) / results.figure(to, metric)


@dataclass(frozen=True)
class Target:
    label: str
    """It follows the bound, as in: at least 3 "times as fast as tar", or "MB of memory"."""
    quantity: Quantity
    bound: float
    is_upper_bound: bool
    scope: str = ""
    """Names the cases that share this target, of which `--show` gives the worst."""

    def is_met_by(self, measured: float) -> bool:
        return measured <= self.bound if self.is_upper_bound else measured >= self.bound


def at_most(bound: float, label: str, quantity: Quantity, *, scope: str = "") -> Target:
    return Target(label, quantity, bound, is_upper_bound=True, scope=scope)


def at_least(bound: float, label: str, quantity: Quantity, *, scope: str = "") -> Target:
    return Target(label, quantity, bound, is_upper_bound=False, scope=scope)


def peak_at_most(megabytes: float, *, scope: str = "") -> Target:
    return at_most(megabytes, "MB of memory", figure(Metric.PEAK_BYTES, unit=MB), scope=scope)


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    contenders: Sequence[Contender]
    targets: Sequence[Target]
    note: str = ""
    compared_by: Metric = Metric.SECONDS
    runs_only_by_name: bool = False
    shows_worst_first: bool = False
    release: Callable[[], None] | None = None
    """Frees the disk space of its inputs. Cases that share them have the same one."""
