"""What the state of a mix says of its sources. Whatever it holds is input."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from ultar_dataloader._core import Order, Source
from ultar_dataloader.errors import CheckpointError
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.stream.states import StateReader, damaged
from ultar_dataloader.util.arguments import POSITION_MAX

_TERMS_BY_SOURCE = ("rows", "dataset", "payloads", "lanes", "run_rows")


def numbers_of(state: StateReader, count: int) -> list[int]:
    return state.numbers("numbers", count=count) if state.has("numbers") else list(range(count))


def ordering_of(state: StateReader, ordering: Ordering) -> Ordering:
    """The ordering with the state's weights, places and changes."""
    count, origin = len(ordering.sources), state.number("origin")
    weights, places = (state.numbers(name, count=count) for name in ("weights", "origin_places"))
    changes = tuple((x[0], tuple(x[1:])) for x in state.records("changes", count=1 + count))
    if any(a > b for a, b in itertools.pairwise([origin, *(at for at, _ in changes)])):
        raise damaged("changes")
    ordering = ordering.moved(origin, places=places, weights=weights)
    ordering = dataclasses.replace(ordering, changes=changes)
    try:
        places = ordering.places(state.number("position"))
        ordering.places(max([origin, *(at for at, _ in changes)]))
    except (OverflowError, ValueError):
        raise damaged("weights") from None
    if max(places) > POSITION_MAX:
        raise damaged("origin_places")
    return ordering


def with_origin(state: StateReader, ordering: Ordering) -> Ordering:
    """A stream with `epoch_rows` has one too, once its data has changed."""
    if not state.has("origin"):
        return ordering.moved(0, places=[0], weights=[1])
    if (origin := state.number("origin")) > state.number("position"):
        raise damaged("origin")
    return ordering.moved(origin, places=state.numbers("origin_places", count=1), weights=[1])


def by_name(state: Any, names: list[str], terms: Mapping[str, Any], seed: int) -> Any:
    """Turn the state of a mix with other sources into one for these. New ones start afresh."""
    former = state.get("names") if isinstance(state, Mapping) else None
    if former is None or former in (names, tuple(names)):
        return state
    if not isinstance(former, list | tuple) or not all(isinstance(x, str) for x in former):
        raise damaged("names")
    known = {name: i for i, name in enumerate(former)}
    # A dataset that has only been renamed goes on too.
    identities = state.get("dataset") if isinstance(state.get("dataset"), list | tuple) else ()
    for i, (old, new, was, now) in enumerate(
        zip(former, names, identities, terms["dataset"], strict=False)
    ):
        if old not in names and new not in known and was == now:
            known[new] = i
    if known.keys().isdisjoint(names):
        raise CheckpointError(
            f"the state is of a mix of {list(former)}, and of none of these; keep the names"
        )
    reader, count = StateReader(state, "mix", {}), len(former)
    position, numbers = reader.number("position"), numbers_of(reader, count)
    # How often a source has come does not depend on its rows.
    places = ordering_of(reader, Ordering((Source(Order(1, 0)),) * count, seed)).places(position)

    def carried(old: Any, new: Any) -> list[Any]:
        if not isinstance(old, list | tuple) or len(old) != count:
            raise damaged("names")
        return [old[known[x]] if x in known else own for x, own in zip(names, new, strict=False)]

    lists = {x: carried(state[x], terms[x]) for x in _TERMS_BY_SOURCE if x in state and x in terms}
    defaults: dict[str, Any] = {"editions": [None, []], "carried": []}
    for name, default in defaults.items():
        lists |= {name: carried(state[name], itertools.repeat(default))} if name in state else {}
    return (
        {k: v for k, v in state.items() if k not in ("changes", "dataset_version")}
        | lists
        | {
            "numbers": carried(numbers, itertools.count(max(numbers) + 1)),
            "origin": position,
            "origin_places": carried(places, itertools.repeat(0)),
            "weights": [int(rows != 0) for rows in terms["rows"]],
        }
    )
