"""Makes a job's stream again, from its saved state or from a form."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ultar_dataloader.dataset import mix
from ultar_dataloader.stream.mix import Mix
from ultar_dataloader.stream.plans import Bins, Buckets, Padded, Plan
from ultar_dataloader.stream.states import StateReader
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset
from ultar_dataloader.views.reader import RowReader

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
    known = state.get("world_size")
    options: dict[str, Any] = {
        "rank": 0,
        "world_size": query.whole(
            "world_size", known if type(known) is int else 1, least=1, most=2**14
        ),
        "batch_size": query.whole("batch_size", 1, least=1),
        "uneven": query.text("uneven", "pad"),
        "drop_last": bool(query.text("drop_last")),
    }
    if options["world_size"] * options["batch_size"] > _STEP_ROWS_MAX:
        raise PageError(f"A step can have up to {_STEP_ROWS_MAX:,} rows.")
    options |= _order_in(state) if state else _order_of(query)
    options["plan"] = _plan(state.get("plan") or query.text("plan"), state, query, arrays)
    versions = _versions(state, sources)
    sources = [at(i, x) if x else sources[i] for i, x in enumerate(versions)]
    stream: Stream
    if state.get("format") == "ultar-mix":
        stream = _mix_in(state, sources, options)
    elif len(sources) > 1:
        typed = list(map(float, re.findall(r"[^,;\s]+", query.text("weights"))))
        stream = mix([x.dataset for x in sources], typed or None, **options)
    else:
        weights = arrays.weights if not state or "row_weights" in state else None
        stream = sources[0].dataset.stream(epochs=None, weights=weights, **options)
    if state:
        stream.load_state_dict(state)
    else:
        stream.set_epoch(query.whole("epoch", 0))
    names = StateReader.of_part(state, "names").get_list("names")
    return Job(stream, versions, list(map(str, names if len(names) == len(sources) else ())))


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


def _order_in(state: Mapping[str, Any]) -> dict[str, Any]:
    options = {
        x: state[x] for x in ("shuffle", "seed", "epoch_rows", "start", "limit") if x in state
    }
    for name in state.keys() & {"lanes", "run_rows"}:
        # In a mix, they differ only where each dataset has its default.
        own = state[name] if isinstance(state[name], list) else [state[name]]
        options[name] = own[0] if own and own.count(own[0]) == len(own) else None
    return options


def _plan(kind: Any, state: Mapping[str, Any], query: Query, arrays: Arrays) -> Plan | None:
    if not kind:
        return None
    if arrays.lengths is None:
        raise PageError(
            "A plan needs its lengths or ids: start the viewer with --lengths FILE.npy."
        )
    if kind == "buckets":
        return Buckets(arrays.lengths, query.whole("capacity", 0, least=1))
    capacity = state.get("capacity") or query.number("capacity", 0)
    return (Bins if kind == "bins" else Padded)(arrays.lengths, capacity)


def _versions(state: Mapping[str, Any], sources: Sequence[ViewedDataset]) -> list[int | None]:
    rows, named = state.get("rows"), state.get("dataset_version")
    if state and (count := len(rows) if isinstance(rows, list) else 1) != len(sources):
        raise PageError(
            f"The state is of {count} datasets, and the viewer has {len(sources)}. Start it with "
            "each of them, in the order of the mix."
        )
    numbers = named if isinstance(named, list) else [named] * len(sources)
    pairs = zip(numbers, sources, strict=True)
    return [x if type(x) is int and x != source.dataset.version else None for x, source in pairs]


def _mix_in(state: Mapping[str, Any], sources: Sequence[ViewedDataset], options: Any) -> Mix:
    """With the state's very weights, since others would take over at its position."""
    reader, count = StateReader.of_part(state, "weights"), len(sources)
    changes = tuple((x[0], tuple(x[1:])) for x in reader.records("changes", count=1 + count))
    rows = RowReader([x.view for x in sources], list(range(count)))
    return Mix(rows, tuple(reader.numbers("weights", count=count)), options, changes)
