"""`Mix`: one stream that blends several datasets."""

import dataclasses
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Unpack

from ultar_dataloader.errors import UltarWarning
from ultar_dataloader.stream import blocks, mix_states
from ultar_dataloader.stream.groups import GroupSchedule
from ultar_dataloader.stream.options import MixArguments
from ultar_dataloader.stream.ordering import Change, Ordering
from ultar_dataloader.stream.ranks import Authority
from ultar_dataloader.stream.schedule import Cursor
from ultar_dataloader.stream.states import StateReader, damaged
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.util.arguments import whole
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import View

_PERIOD_MAX = 2**30
"""The engine takes weights that sum to twice this, which leaves room for rounding up."""


Weights = Sequence[float] | Mapping[str, float]

Inner = list[tuple[int, ...]]
"""For each thing that was mixed, the weights of its own datasets."""


def mix_of(
    named: Mapping[Any, "View | Mix"],
    weights: Weights | None,
    schedule: Mapping[int, Weights] | None,
    arguments: MixArguments,
) -> "Mix":
    """The datasets of a mix within become sources of this one, and share its weight."""
    views: dict[Any, View] = {}
    inner: Inner = []
    for name, source in named.items():
        own = source._as_sources(name) if isinstance(source, Mix) else {name: source}
        inner.append(source._weights if isinstance(source, Mix) else (1,))
        views |= own
    if len(views) != sum(map(len, inner)):
        raise ValueError("two datasets of the mix would have one name; rename one")
    phases = {whole("a position", at): each for at, each in (schedule or {}).items()}
    if weights is not None and 0 in phases:
        raise ValueError("give the first weights either as weights, or in the schedule at 0")
    is_by_length = weights is None and 0 not in phases
    phases.setdefault(0, _lengths([*views.values()], inner) if weights is None else weights)

    changes = []
    for position, given in sorted(phases.items()):
        shares = _shares(_in_order(given, named, is_whole=given is weights), inner)
        for (name, view), share in zip(views.items(), shares, strict=True):
            if share and not view.row_count:
                raise ValueError(f"dataset {name!r} has no rows, so its weight must be 0")
        changes.append((position, shares))
    reader = RowReader(list(views.values()), labels=list(views))
    by_length = inner if is_by_length else None
    return Mix(reader, changes[0][1], arguments, tuple(changes[1:]), by_length)


def _lengths(views: Sequence[View], inner: Inner) -> list[int]:
    rest = iter(views)
    return [sum(next(rest).row_count for _ in own) for own in inner]


def _shares(weights: Sequence[float], inner: Inner) -> tuple[int, ...]:
    pairs = zip(weights, inner, strict=True)
    return _whole_shares([weight * x / sum(own) for weight, own in pairs for x in own])


def _in_order(weights: Weights, names: Collection[Any], *, is_whole: bool) -> list[float]:
    """In a schedule, a dataset that is not named has the weight 0."""
    if isinstance(weights, Mapping):
        if weights.keys() - names or (is_whole and len(weights) != len(names)):
            raise ValueError(f"weights are for {list(weights)} but the datasets are {list(names)}")
        return [weights.get(name, 0) for name in names]
    if len(listed := list(weights)) != len(names):
        raise ValueError(f"there are {len(listed)} weights for {len(names)} datasets")
    return listed


class Mix(Stream):
    """What `mix` returns. An epoch has `epoch_rows` or else `limit` positions.

    With neither, the mix is endless, and `set_epoch` goes on from where it stands.
    """

    _KIND = "mix"

    _epoch_start = 0
    """Where the epoch of an endless mix has begun, as far as is known."""

    _changes: tuple[Change, ...] = ()
    """Those of its schedule. The ordering has those that have held, which a state may differ in."""

    _numbers: list[int] | None = None
    """Where the sources stood in the mix that first had them, which gives each its order."""

    _by_length: Inner | None = None
    """Set if the first weights were not given, and so follow the datasets' lengths."""

    def __init__(
        self,
        reader: RowReader,
        weights: tuple[int, ...],
        arguments: MixArguments,
        changes: tuple[Change, ...] = (),
        by_length: Inner | None = None,
    ) -> None:
        if "weights" in arguments:
            raise TypeError("the weights of a mix are given to mix(), and are for its datasets")
        if "epochs" in arguments:
            raise TypeError("a mix has no epochs, as each dataset has its own; give it epoch_rows")
        self._weights, self._changes, self._by_length = weights, changes, by_length
        # A process group cannot be pickled, and has served once the rank is known.
        self._arguments: Any = {k: v for k, v in arguments.items() if k != "group"}
        given: Any = {"shuffle": True, **arguments}
        super().__init__(reader, given, weights, changes)
        if self._options.authority == Authority.ARGUMENTS:
            self._arguments |= {"rank": self.rank, "world_size": self.world_size}

    def stream(self, **arguments: Unpack[MixArguments]) -> "Mix":
        """Return the same blend from its start, with these arguments changed."""
        kept = dict(self._arguments)
        if arguments.keys() & {"rank", "world_size", "group"}:
            kept |= {"rank": None, "world_size": None}
        merged: Any = kept | arguments
        return Mix(self._reader, self._weights, merged, self._changes, self._by_length)

    def places(self) -> list[int]:
        """How many rows each dataset has given so far, on all ranks together.

        With a plan, they are counted up to the window in hand.
        """
        return self._ordering.places(self._window_at(self._current_cursor().position).start)

    def stats(self) -> dict[str, Any]:
        """What `Stream.stats` counts, and in `sources` each dataset's `rows` and `epochs`."""
        triples = zip(self._reader.labels or (), self.places(), self._reader.views, strict=True)
        sources = {
            name: {"rows": x, "epochs": x / max(1, view.row_count)} for name, x, view in triples
        }
        return super().stats() | {"sources": sources}

    def _take_views(self, views: list[View]) -> None:
        super()._take_views(views)
        if inner := self._by_length:
            self._weights = _shares(_lengths(views, inner), inner)

    def _load(self, state: Mapping[str, Any], *, allow_changes: bool) -> None:
        """If the datasets have names, some may have been added or removed since."""
        if self._names and not self._options.plan:
            state = mix_states.by_name(state, self._names, self._terms(), self._ordering.seed)
        super()._load(state, allow_changes=allow_changes)

    def _seeded_as(self, state: StateReader) -> Ordering:
        # A state of another number of datasets will be refused for that.
        is_alike = len(state.get_list("rows")) == len(self._weights)
        numbers = mix_states.numbers_of(state, len(self._weights)) if is_alike else None
        return self._ordering.numbered(numbers) if numbers else self._ordering

    @property
    def _names(self) -> list[str] | None:
        labels = self._reader.labels or ()
        return list(map(str, labels)) if any(isinstance(x, str) for x in labels) else None

    def _as_sources(self, name: Any) -> dict[str, View]:
        own = self._arguments.keys() - {"rank", "world_size"}
        if own or self._changes:
            option = min(own, default="schedule")
            raise ValueError(
                f"a mix within a mix has only weights; give {option}= to the outer one"
            )
        pairs = zip(self._reader.labels or (), self._reader.views, strict=True)
        return {f"{name}/{label}": view for label, view in pairs}

    def _progress(self) -> dict[str, Any]:
        ordering = self._ordering
        optional = {
            "names": self._names,
            "numbers": self._numbers,
            "changes": [[position, *weights] for position, weights in ordering.changes],
        }
        return {name: value for name, value in optional.items() if value} | {
            "weights": [source.weight for source in ordering.sources],
            "origin": ordering.origin,
            "origin_places": [source.place for source in ordering.sources],
        }

    def _window_at(self, position: int) -> range:
        """The positions around this one whose rows are planned together."""
        schedule = self._schedule
        if isinstance(schedule, GroupSchedule) and position != schedule.end:
            return schedule.window_at(position)
        return range(position, position)

    def _restore(self, state: StateReader) -> None:
        """New weights hold from the state's position on, or from its next window."""
        # Workers deal out rows only in a stream, and a round could lead to before the origin.
        if state.records("rounds", count=4):
            raise damaged("rounds")
        position, count = state.number("position"), len(self._weights)
        numbers = mix_states.numbers_of(state, count)
        ordering = mix_states.ordering_of(state, self._ordering)
        super()._restore(state)
        window = self._window_at(position)
        switch = position if position == window.start else window.stop

        schedule = [(0, self._weights), *self._changes]
        due = [weights for at, weights in schedule if at <= switch][-1]
        past = [(ordering.origin, tuple(source.weight for source in ordering.sources))]
        past += [change for change in ordering.changes if change[0] <= switch]
        later = tuple(change for change in schedule if change[0] > switch)
        if past[-1][1] != due and not self._options.plan:
            ordering = ordering.moved(switch, places=ordering.places(switch), weights=list(due))
            past = []
        elif past[-1][1] != due:
            past.append((switch, due))
        self._ordering = dataclasses.replace(ordering, changes=(*past[1:], *later))
        self._schedule = self._schedule_for(self._epoch)
        self._numbers = None if numbers == list(range(count)) else numbers
        self._epoch_start = position if self._epoch and self._schedule.end is None else 0

    def _move_to_epoch(self, epoch: int) -> None:
        if self._schedule.end is None:
            position = self._current_cursor().position
            if epoch and position == self._schedule.begin:
                message = (
                    f"an endless mix cannot tell where epoch {epoch} begins, and starts with its "
                    "first rows; give it epoch_rows, or load a state"
                )
                warnings.warn(message, UltarWarning, stacklevel=3)
            self._epoch_start = position if epoch > self._epoch else 0
        self._enter_epoch(epoch)

    def _rewind(self) -> None:
        self._seek(Cursor(max(self._schedule.begin, self._ordering.origin, self._epoch_start)))

    def _extent(self, epoch: int) -> tuple[int, int | None, int | None]:
        rows = self._options.epoch_rows
        begin = epoch * (rows or self._options.limit or 0) + self._options.start
        return begin, rows and begin + rows, None

    def _check_blocks(self, reader_count: int) -> None:
        if self._ordering.has_runs and reader_count > 1:
            blocks.warn("in a mix, the readers (ranks times workers) have no lanes of their own")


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
