"""Turns a state into one for a later version of its data. Whatever it holds is input."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ultar_dataloader._core import Order
from ultar_dataloader.stream import mix_states
from ultar_dataloader.stream.carrying import Carry
from ultar_dataloader.stream.options import Options
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.stream.schedule import Cursor
from ultar_dataloader.stream.states import (
    StateReader,
    damaged,
    packed_bits,
    rounds_of,
    unpacked_bits,
)
from ultar_dataloader.util.wording import counted
from ultar_dataloader.views import earlier
from ultar_dataloader.views.earlier import Moves, UnfollowableError
from ultar_dataloader.views.view import Numbers, View

TERMS = ("rows", "dataset", "payloads", "lanes", "run_rows", "lengths", "window")
"""Those that follow from the data."""

_ROUND_ROWS_MAX = 2**24

Stored = list[dict[str, Any]]
"""The carries of one source, as a state has them."""


class Following:
    """Making one finds each source's rows of then, or raises `UnfollowableError`.

    `ordering` is that of the views, with the seeds that the state has.
    """

    def __init__(
        self, state: Mapping[str, Any], views: Sequence[View], ordering: Ordering, *, is_mix: bool
    ) -> None:
        self._state, self._views, self._ordering, self._is_mix = state, views, ordering, is_mix
        self._reader = StateReader.of_part(state, "dataset")
        editions = self._reader.each("editions", len(views), default=[None, []])
        self._editions = [
            _checked({"rows": rows, "dataset": name, "payloads": payloads or []}, own)
            for rows, name, payloads, own in zip(*map(self._each, TERMS[:3]), editions, strict=True)
        ]
        self._moves = list(map(earlier.find, views, self._editions))
        if ordering.draws and not self._moves[0].keeps_numbers:
            raise UnfollowableError("rows have come or gone, and with them their weights")

    def __str__(self) -> str:
        deleted = counted(sum(len(x.deleted) for x in self._moves), "row")
        corrected, added = (
            sum(getattr(x, f"{name}_count") for x in self._moves) for name in ("corrected", "added")
        )
        return f"{deleted} deleted, {corrected:,} corrected and {added:,} added"

    def state(self, terms: Mapping[str, Any], options: Options) -> dict[str, Any]:
        state = {**self._state, **{name: terms[name] for name in TERMS if name in terms}}
        is_alike = all(self._state.get(x) == state.get(x) for x in TERMS[3:])
        if is_alike and all(x.keeps_numbers for x in self._moves):
            return state
        first, taken = self._delivered(options)
        position = first + len(taken)
        then = self._ordering_then()
        stored = [self._rest(i, *x) for i, x in enumerate(by_source(then, first, taken))]
        orders = (source.order for source in self._ordering.sources)
        chains = list(map(carries_of, stored, orders, self._views))
        places = [chain[0].start if chain else 0 for chain in chains]
        state = {k: v for k, v in state.items() if k not in ("rounds", "changes", "taken")}
        state["carried"] = [
            [] if self._is_unmoved(i, chain) else [x.stored for x in chain]
            for i, chain in enumerate(chains)
        ]
        if not (self._is_mix or options.epoch_rows):
            added_count = self._views[0].row_count - self._editions[0]["rows"]
            shift = self._reader.shift() + places[0] - position
            shift -= self._reader.number("epoch") * added_count
            return state | {"position": places[0], "cut": places[0], "shift": shift}
        past = [(0, [x.weight for x in then.sources]), *then.changes]
        weights = [each for at, each in past if at <= position][-1]
        return state | {
            **dict.fromkeys(("position", "origin", "cut"), position),
            "origin_places": places,
            "weights": [
                x if view.row_count else 0 for x, view in zip(weights, self._views, strict=True)
            ],
        }

    def _each(self, name: str) -> list[Any]:
        if self._is_mix:
            return self._reader.each(name, len(self._views), default=None)
        return [self._state.get(name)]

    def _ordering_then(self) -> Ordering:
        """It serves to count places, and not to find rows."""
        if self._is_mix:
            return mix_states.ordering_of(self._reader, self._ordering.of_places())
        return mix_states.with_origin(self._reader, self._ordering)

    def _delivered(self, options: Options) -> tuple[int, Numbers]:
        reader = self._reader
        if not options.plan:
            return delivered(Cursor(reader.number("position"), rounds_of(reader)))
        if not reader.has("taken"):
            raise UnfollowableError(
                "the state of a plan tells its rows only if the dataset had a version by then"
            )
        first = reader.number("taken_from")
        return first, first + unpacked_bits(self._state["taken"])

    def _rest(self, i: int, first: int, taken: Numbers) -> Stored:
        """The carries that a source has had, as far as they have got; and one for what follows."""
        rest = []
        for stored in carried_in(self._reader, len(self._views))[i]:
            reader = StateReader.of_part(stored, "carried")
            rest.append(stored | {"first": reader.number("at"), "taken": stored.get("ahead")})
            first = max(first, reader.number("stop"))
        if self._editions[i]["rows"]:
            own = {x: self._each(x)[i] for x in ("lanes", "run_rows") if x in self._state}
            own |= {"first": first, "taken": packed_bits(taken[taken >= first] - first)}
            rest.append(own | {"edition": self._editions[i]})
        return rest

    def _is_unmoved(self, i: int, chain: Sequence[Carry]) -> bool:
        """Then it needs no carry."""
        order = self._ordering.sources[i].order
        is_simple = len(chain) == 1 and not chain[0].stored["taken"] and chain[0].order == order
        return is_simple and self._moves[i].keeps_numbers


def carried_in(reader: StateReader, count: int) -> list[Stored]:
    carried = reader.each("carried", count, default=[])
    if not all(
        isinstance(x, list | tuple) and all(isinstance(y, dict) for y in x) for x in carried
    ):
        raise damaged("carried")
    return carried


def carries_of(stored: Stored, order: Order, view: View) -> tuple[Carry, ...]:
    """A window of a plan may lie in two epochs, and so a second change may find both begun."""
    carries: list[Carry] = []
    for each in reversed(stored):
        edition = each.get("edition")
        if not isinstance(edition, Mapping) or not edition.get("rows"):
            raise damaged("carried")
        edition = _checked(edition, [edition.get("numbering"), edition.get("versions")])
        moves: Moves = earlier.find(view, edition)
        carries.insert(0, Carry(each, order, moves, stop=carries[0].start if carries else None))
    return tuple(carries)


def progress(ordering: Ordering, first: int, taken: Numbers) -> list[Stored]:
    """The carries that are not over yet, for a state."""
    return [
        [
            carry.stored | carry.progress(place, own)
            for carry in chain
            if max(place, carry.start) < carry.stop
        ]
        for chain, (place, own) in zip(
            ordering.carries, by_source(ordering, first, taken), strict=True
        )
    ]


def delivered(cursor: Cursor) -> tuple[int, Numbers]:
    """All positions before the first number have been delivered, and after it these."""
    first = min([cursor.position, *(each.start for each in cursor.rounds)])
    if cursor.position - first > _ROUND_ROWS_MAX:
        raise damaged("rounds")
    positions = list(range(first, cursor.position))
    for each in cursor.rounds:
        positions = list(map(each.reorder, positions))
    return first, np.array(sorted(positions), "i8")


def by_source(ordering: Ordering, first: int, taken: Numbers) -> Iterator[tuple[int, Numbers]]:
    """What `delivered` gives, in each source's places."""
    blend = ordering.of_places().blend()
    sources, places = blend.sources_at(range(first, int(taken.max(initial=first - 1)) + 1))
    sources, places = sources[taken - first], places[taken - first]
    for i, place in enumerate(blend.places(first)):
        yield place, places[sources == i]


def _checked(known: Mapping[str, Any], own: Any) -> dict[str, Any]:
    try:
        numbering, marks = own
        marks = StateReader.of_part({"editions": marks}, "editions").records("editions", count=2)
        payloads = list(known["payloads"])
    except (KeyError, TypeError, ValueError):
        raise damaged("editions") from None
    rows = StateReader.of_part(known, "rows").number("rows")
    names = {"dataset": known.get("dataset"), "payloads": payloads, "numbering": numbering}
    return {"rows": rows, **names, "versions": marks}
