"""Reads a state of any version. Nothing else knows of versions 1 and 2.

Those have their terms as keys of their own, some of them optional. A mix has a list for each term
of its sources. What is left after a change is in `carried`, as bits for the places that were taken.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ultar_dataloader.checkpoint.checkpoint import Checkpoint, Signed, Width
from ultar_dataloader.checkpoint.counted import ScriptCheckpoint, WorkerCheckpoint
from ultar_dataloader.checkpoint.packed import COUNT_MAX, packed
from ultar_dataloader.checkpoint.state import (
    VERSION,
    converted,
    count_in,
    damaged,
    value_of,
    version_of,
)
from ultar_dataloader.order.arrangement import Source
from ultar_dataloader.recipes.edition import Count
from ultar_dataloader.views.view import Numbers

_Marks = list[tuple[Count, Count]]


class _OldEdition(Struct):
    rows: Annotated[int, Meta(ge=1, le=2**62)]
    dataset: str
    payloads: list[str | None]
    numbering: str | None
    versions: _Marks


class _Carry(Struct):
    """All places before `first` had been given, and the bits `taken`. `at` and `ahead` are now."""

    edition: _OldEdition
    first: Count
    taken: str
    stop: Count
    at: Count
    ahead: str
    lanes: Width | None = None
    run_rows: Width | None = None


class _Sources(Struct):
    rows: list[Count]
    dataset: list[str]
    payloads: list[list[str | None]] | None = None
    lanes: list[Width] | None = None
    run_rows: list[Width] | None = None


class _OldState(Struct):
    shuffle: bool | Literal["blocks"]
    seed: int
    epoch_rows: Count | None = None
    row_weights: str | None = None
    names: list[str] | None = None
    numbers: list[Count] | None = None
    editions: list[tuple[str | None, _Marks]] | None = None
    carried: list[list[_Carry]] | None = None
    weights: tuple[Count, ...] = (1,)
    changes: list[Annotated[list[Count], Meta(min_length=2)]] = []
    origin: Count | None = None
    origin_places: list[Count] | None = None
    cut: Count = 0
    shift: Signed = 0
    rounds: list[tuple[Count, Width, Width, Width]] = []
    """Each has its start, the world size, the workers and the batch size. The latest is first."""
    taken_from: Count = 0
    taken: str | None = None


def checkpoint_of(state: Any, sources: Sequence[Source]) -> Checkpoint:
    """`sources` are those of the stream that is to go on, which tell what old states leave out."""
    if version_of(state, "stream", "mix") == VERSION:
        return value_of(state, Checkpoint)
    is_mix, position = state["format"] == "ultar-mix", count_in(state, "position")
    old: _OldState = converted(dict(state), _OldState)
    stored = _sources(state, old, sources, is_mix=is_mix)
    origin, epoch, epoch_start = old.origin, count_in(state, "epoch"), None
    if origin is None:
        # Its position was its place, and jumped over what a change had left out.
        origin = stored[0]["place"] = stored[0]["given_count"] = old.cut
        epoch_start = epoch * stored[0]["edition"]["rows"] + old.shift if old.shift else None
    plan = state.get("plan") and {
        "kind": state["plan"],
        "span_rows": state.get("window"),
        **{
            name: state[name] for name in ("lengths", "capacity", "start", "limit") if name in state
        },
    }
    checkpoint: Checkpoint = converted(
        {
            **{name: state[name] for name in ("dataset_version", "commits") if name in state},
            **{name: getattr(old, name) for name in ("shuffle", "seed", "epoch_rows")},
            **(_taken(old, position) if plan else _rounds(old, position)),
            "epoch": epoch,
            "position": position,
            "world_size": count_in(state, "world_size") if "world_size" in state else 0,
            "sources": stored,
            "is_mix": is_mix,
            "plan": plan or None,
            "phases": [(origin, old.weights), *((at, rest) for at, *rest in old.changes)],
            "epoch_start": epoch_start,
        },
        Checkpoint,
    )
    return checkpoint


def script_checkpoint_of(state: Any) -> ScriptCheckpoint:
    if version_of(state, "script") == VERSION:
        return value_of(state, ScriptCheckpoint)
    fields = {name: state.get(name) for name in ("script", "config", "rank", "world_size")}
    fields |= {"epoch": 0, "position": count_in(state, "delivered")}
    checkpoint: ScriptCheckpoint = converted(fields, ScriptCheckpoint)
    return checkpoint


def worker_checkpoint_of(state: Any) -> WorkerCheckpoint:
    if version_of(state, "worker") == VERSION:
        return value_of(state, WorkerCheckpoint)
    fields = {name: state.get(name) for name in ("worker", "workers", "batch_size", "start")}
    # That of a script has its world size in its start.
    fields |= {"epoch": 0, "position": count_in(state, "steps")}
    checkpoint: WorkerCheckpoint = converted(
        fields | {"world_size": state.get("world_size", 0)}, WorkerCheckpoint
    )
    return checkpoint


def _sources(
    state: Mapping[str, Any], old: _OldState, today: Sequence[Source], *, is_mix: bool
) -> list[dict[str, Any]]:
    names = [name for name in _Sources.__struct_fields__ if name in state]
    lists = converted({name: state[name] if is_mix else [state[name]] for name in names}, _Sources)
    count = len(lists.rows)
    if not count:
        raise damaged("rows")

    def each(holder: Any, name: str, default: Any = None) -> list[Any]:
        if len(items := getattr(holder, name) or [default] * count) != count:
            raise damaged(name)
        return items

    # A state without payloads has a hash that also depends on the order of a joined table.
    views = [source.recipe.view for source in today if lists.payloads is None]
    identities = {view.layout_identity: view.identity for view in views}
    weighted = next((x.order for x in today if x.order.weights_digest == old.row_weights), None)
    stored = []
    for i, rows in enumerate(lists.rows):
        name, (numbering, marks) = each(lists, "dataset")[i], each(old, "editions", (None, []))[i]
        payloads, place = each(lists, "payloads", [])[i], each(old, "origin_places", 0)[i]
        shape = _shape(each(lists, "lanes")[i], each(lists, "run_rows")[i])
        if old.row_weights:
            epoch_rows = weighted and weighted.permutation.row_count
            shape |= {"weights": old.row_weights, "epoch_rows": epoch_rows}
        stored.append(
            {
                "edition": _edition(rows, identities.get(name, name), payloads, numbering, marks),
                "name": each(old, "names")[i],
                "number": each(old, "numbers")[i],
                "shape": shape,
                "place": place,
                "given_count": place,
                "leftovers": list(map(_leftover, each(old, "carried", [])[i])),
            }
        )
    return stored


def _edition(*values: Any) -> dict[str, Any]:
    return dict(zip(("rows", "identity", "payloads", "numbering", "marks"), values, strict=True))


def _shape(lanes: int | None, run_rows: int | None) -> dict[str, Any]:
    return {"blocks": (lanes, run_rows)} if lanes else {}


def _leftover(carry: _Carry) -> dict[str, Any]:
    old = carry.edition

    def places(first: int, bits: str) -> dict[str, Any]:
        untaken, after = _untaken(first, bits)
        return {"listed": packed(untaken), "tail": (after, -(-after // old.rows) * old.rows)}

    left = places(carry.at, carry.ahead)
    whole = places(carry.first, carry.taken)
    return {
        "edition": _edition(old.rows, old.dataset, old.payloads, old.numbering, old.versions),
        "shape": _shape(carry.lanes, carry.run_rows),
        "places": whole,
        "stop": carry.stop,
        "left": left | {"tail": (left["tail"][0], whole["tail"][1])},
    }


def _untaken(first: int, text: str) -> tuple[Numbers, int]:
    """Of the numbers from `first` to the last whose bit is set: the others, and the next."""
    import numpy as np

    try:
        bits = np.unpackbits(np.frombuffer(base64.b64decode(text, validate=True), "u1"))
    except ValueError:
        raise damaged("taken") from None
    count = int(np.flatnonzero(bits).max(initial=-1)) + 1
    return first + np.flatnonzero(bits[:count] == 0), first + count


def _taken(old: _OldState, position: int) -> dict[str, Any]:
    """Only a dataset with a history had its plan's rows noted."""
    if old.taken is None:
        return {}
    pending, frontier = _untaken(old.taken_from, old.taken)
    return {"frontier": max(frontier, position), "pending": packed(pending)}


def _rounds(old: _OldState, position: int) -> dict[str, Any]:
    """Each round is taken to reorder its positions, so that each worker's batch lies together."""
    if not old.rounds:
        return {}
    import numpy as np

    frontier = max(
        position, *(at + ranks * workers * size for at, ranks, workers, size in old.rounds)
    )
    if frontier - position > COUNT_MAX:
        raise damaged("rounds")
    pending = np.arange(position, frontier)
    for start, ranks, workers, size in old.rounds:
        is_own = (pending >= start) & (pending < start + ranks * workers * size)
        turn, rank = np.divmod(pending[is_own] - start, ranks)
        pending[is_own] = start + (turn % size * workers + turn // size) * ranks + rank
    return {"frontier": frontier, "pending": packed(pending)}
