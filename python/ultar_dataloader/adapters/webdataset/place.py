"""`Place`: where all ranks stand in a pipeline's epochs, and its form in a checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from ultar_dataloader.checkpoint.packed import COUNT_MAX, packed, unpacked
from ultar_dataloader.checkpoint.state import damaged
from ultar_dataloader.errors import CheckpointError
from ultar_dataloader.order.steps import Cursor

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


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


class _Source(msgspec.Struct, forbid_unknown_fields=True):
    terms: dict[str, Any]
    frontier: _Count | None
    pending: str


class _State(msgspec.Struct, forbid_unknown_fields=True):
    kind: Literal["webdataset"]
    format: Literal[1]
    epoch: _Count
    seed: _Count | None
    given_count: _Count
    step_count: _Count
    sources: list[_Source]


def state_of(place: Place, terms: Sequence[dict[str, Any]]) -> dict[str, Any]:
    if any(cursor and len(cursor.pending) > COUNT_MAX for cursor in place.cursors):
        raise CheckpointError("the workers stand too far apart in the data for one state")
    sources = [
        _Source(own, cursor.frontier if cursor else None, packed(cursor.pending if cursor else ()))
        for own, cursor in zip(terms, place.cursors, strict=True)
    ]
    state = _State("webdataset", 1, place.epoch, place.seed, *place[3:], sources)
    return dict(msgspec.to_builtins(state))


def place_of(given: Mapping[str, Any], terms: Sequence[dict[str, Any]]) -> Place:
    """`terms` are what each source's order depends on."""
    try:
        state = msgspec.convert(given, _State)
    except msgspec.ValidationError as error:
        raise CheckpointError(f"this is no state of a WebLoader: {error}") from None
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
    return Place(state.epoch, state.seed, cursors, state.given_count, state.step_count)


def _cursor(source: _Source) -> Cursor | None:
    if source.frontier is None:
        return None
    pending = unpacked(source.pending, "pending")
    if (np.diff(pending, append=source.frontier) <= 0).any():
        raise damaged("pending")
    return Cursor(source.frontier - len(pending), source.frontier, pending)
