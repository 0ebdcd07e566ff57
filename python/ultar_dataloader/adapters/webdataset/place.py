"""`Place`: where all ranks stand in a pipeline's epochs, and its form in a checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ultar_dataloader.checkpoint import state as states
from ultar_dataloader.checkpoint.packed import COUNT_MAX, packed, unpacked
from ultar_dataloader.errors import CheckpointError
from ultar_dataloader.order.steps import Cursor
from ultar_dataloader.recipes.edition import Count

_KIND = "pipeline"


class Place(NamedTuple):
    epoch: int
    seed: int | None
    """None until the first loop."""
    cursors: Sequence[Cursor | None]
    """For each source; None at the start of the epoch."""
    given_count: int = 0
    """What the dataset has given in this epoch, in all workers of all ranks."""
    step_count: int = 0
    """What the loader has given in this epoch, on all ranks."""


class _Source(states.Detail, frozen=True):
    terms: dict[str, Any]
    frontier: Count | None = None
    pending: str = ""


class _State(states.Stated, frozen=True, kw_only=True):
    """Its position is the steps that the loader has given in this epoch, on all ranks."""

    seed: Count | None
    given_count: Count
    sources: list[_Source]


def state_of(place: Place, terms: Sequence[dict[str, Any]], world_size: int) -> dict[str, Any]:
    if any(cursor and len(cursor.pending) > COUNT_MAX for cursor in place.cursors):
        raise CheckpointError("the workers stand too far apart in the data for one state")
    sources = [
        _Source(own, cursor.frontier, packed(cursor.pending)) if cursor else _Source(own)
        for own, cursor in zip(terms, place.cursors, strict=True)
    ]
    state = _State(
        epoch=place.epoch,
        position=place.step_count,
        world_size=world_size,
        seed=place.seed,
        given_count=place.given_count,
        sources=sources,
    )
    return states.state_of(_KIND, state)


def place_of(given: Mapping[str, Any], terms: Sequence[dict[str, Any]]) -> Place:
    """`terms` are what each source's order depends on."""
    states.version_of(given, _KIND)
    state = states.value_of(given, _State)
    if len(state.sources) != len(terms):
        raise CheckpointError(
            f"the state is of {len(state.sources)} lists of shards, and the pipeline has "
            f"{len(terms)}; load it into the pipeline that it was taken from"
        )
    for source, own in zip(state.sources, terms, strict=True):
        for name in own:
            if source.terms.get(name) != own[name]:
                raise CheckpointError(
                    f"{name} is {source.terms.get(name)!r} in the state and {own[name]!r} here; "
                    "load it into the pipeline that it was taken from, or begin with set_epoch"
                )
    cursors = list(map(_cursor, state.sources))
    return Place(state.epoch, state.seed, cursors, state.given_count, state.position)


def _cursor(source: _Source) -> Cursor | None:
    if source.frontier is None:
        return None
    pending = unpacked(source.pending, "pending")
    if (np.diff(pending, append=source.frontier) <= 0).any():
        raise states.damaged("pending")
    return Cursor(source.frontier - len(pending), source.frontier, pending)
