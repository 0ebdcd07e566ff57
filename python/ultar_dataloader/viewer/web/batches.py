"""Makes a job's stream again, from its saved state or from a form."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ultar_dataloader.checkpoint.checkpoint import Checkpoint
from ultar_dataloader.checkpoint.upgrade import checkpoint_of
from ultar_dataloader.dataset import mix
from ultar_dataloader.order.blend import Phase
from ultar_dataloader.order.plans import Bins, Buckets, Padded, Plan
from ultar_dataloader.order.schedule import Schedule
from ultar_dataloader.stream.mix import Mix
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset

_STEP_ROWS_MAX = 2**20
_SHUFFLES: dict[str, Any] = {"rows": True, "blocks": "blocks", "none": False}


class Arrays(NamedTuple):
    """The job's own, each with an item for every row."""

    lengths: Any = None
    weights: Any = None


class Job(NamedTuple):
    stream: Stream
    versions: list[int | None]
    """Of each dataset, where the state names one that is not the one open."""
    names: list[str]


def job_of(
    query: Query,
    sources: Sequence[ViewedDataset],
    at: Callable[[int, int], ViewedDataset],
    arrays: Arrays,
) -> Job:
    """`at` opens one of the datasets at a version."""
    state = _state(query.text("state"))
    checkpoint = checkpoint_of(state, ()) if state else None
    known = checkpoint.world_size if checkpoint else 0
    options: dict[str, Any] = {
        "rank": 0,
        "world_size": query.whole("world_size", known or 1, least=1, most=2**14),
        "batch_size": query.whole("batch_size", 1, least=1),
        "uneven": query.text("uneven", "pad"),
        "drop_last": bool(query.text("drop_last")),
    }
    if options["world_size"] * options["batch_size"] > _STEP_ROWS_MAX:
        raise PageError(f"A step can have up to {_STEP_ROWS_MAX:,} rows.")
    options |= _order_in(checkpoint) if checkpoint else _order_of(query)
    options["plan"] = _plan(checkpoint, query, arrays)
    versions = _versions(checkpoint, sources)
    datasets = [(at(i, x) if x else sources[i]).dataset for i, x in enumerate(versions)]
    has_weights = (
        any(x.shape.weights for x in checkpoint.sources) if checkpoint else len(datasets) == 1
    )
    weights = arrays.weights if has_weights else None
    stream: Stream
    if checkpoint and checkpoint.is_mix:
        recipes = {i: x._recipe for i, x in enumerate(datasets)}
        schedule = _StoredSchedule((), dict(checkpoint.phases))
        arguments: Any = options | {"weights": weights}
        stream = Mix(recipes, schedule, arguments, lambda given: given)
    elif len(datasets) > 1:
        typed = list(map(float, re.findall(r"[^,;\s]+", query.text("weights"))))
        stream = mix(datasets, typed or None, **options)
    else:
        stream = datasets[0].stream(epochs=None, weights=weights, **options)
    if checkpoint:
        stream.load_state_dict(state)
    else:
        stream.set_epoch(query.whole("epoch", 0))
    names = [x.name for x in checkpoint.sources if x.name is not None] if checkpoint else []
    return Job(stream, versions, names)


class _StoredSchedule(Schedule):
    """It has the state's very weights, since others would take over at its position."""

    def phases(self, row_counts: Mapping[Any, int], means: Any) -> tuple[Phase, ...]:
        first, *later = ((at, tuple(map(int, weights))) for at, weights in self.weights.items())
        return (0, first[1]), *later


def _state(text: str) -> dict[str, Any]:
    try:
        state = json.loads(text.removeprefix("\ufeff") or "{}")
    except (ValueError, RecursionError) as error:
        raise PageError(f"The state is not JSON ({error}). Save it with json.dumps.") from None
    if text and not (
        isinstance(state, dict) and state.get("format") in ("ultar-stream", "ultar-mix")
    ):
        raise PageError("That is not what a stream's or a loader's state_dict() gives.")
    return dict(state)


def _order_of(query: Query) -> dict[str, Any]:
    counts = {x: query.whole(x, 0, least=1) or None for x in ("lanes", "run_rows", "epoch_rows")}
    shuffle = query.text("shuffle", "rows")
    return counts | {
        "shuffle": _SHUFFLES.get(shuffle, shuffle),
        "seed": query.whole("seed", 0, least=-(2**63), most=2**64 - 1),
    }


def _order_in(checkpoint: Checkpoint) -> dict[str, Any]:
    options = {x: getattr(checkpoint, x) for x in ("shuffle", "seed", "epoch_rows")}
    if plan := checkpoint.plan:
        options |= {"start": plan.start, "limit": plan.limit}
    shapes = [source.shape.blocks for source in checkpoint.sources if source.shape.blocks]
    for name, own in zip(("lanes", "run_rows"), zip(*shapes, strict=True), strict=False):
        # In a mix, they differ only where each dataset has its default.
        options[name] = own[0] if len(set(own)) == 1 else None
    return options


def _plan(checkpoint: Checkpoint | None, query: Query, arrays: Arrays) -> Plan | None:
    stored = checkpoint.plan if checkpoint else None
    if not (kind := stored.kind if stored else query.text("plan")):
        return None
    if arrays.lengths is None:
        raise PageError(
            "A plan needs its lengths or ids: start the viewer with --lengths FILE.npy."
        )
    if kind == "buckets":
        return Buckets(arrays.lengths, query.whole("capacity", 0, least=1))
    capacity = (stored and stored.capacity) or query.number("capacity", 0)
    return (Bins if kind == "bins" else Padded)(arrays.lengths, capacity)


def _versions(checkpoint: Checkpoint | None, sources: Sequence[ViewedDataset]) -> list[int | None]:
    if not checkpoint:
        return [None] * len(sources)
    if (count := len(checkpoint.sources)) != len(sources):
        raise PageError(
            f"The state is of {count} datasets, and the viewer has {len(sources)}. Start it with "
            "each of them, in the order of the mix."
        )
    named = checkpoint.dataset_version
    pairs = zip(named if isinstance(named, list) else [named] * count, sources, strict=True)
    return [None if x == source.dataset.version else x for x, source in pairs]
