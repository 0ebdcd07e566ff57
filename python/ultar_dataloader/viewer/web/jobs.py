"""`Job`: a job's stream, made again from its saved state or from a form."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from ultar_dataloader.checkpoint.checkpoint import Checkpoint, Loop, StoredSource
from ultar_dataloader.checkpoint.state import state_of
from ultar_dataloader.checkpoint.upgrade import checkpoint_of
from ultar_dataloader.errors import UltarError, UnfollowableError
from ultar_dataloader.order.blend import Phase
from ultar_dataloader.order.plans import Bins, Buckets, Padded, Plan, kept_plan
from ultar_dataloader.order.schedule import Schedule
from ultar_dataloader.order.weighted import Weighted
from ultar_dataloader.recipes import keepsakes
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.recipes.replayed import Replayed, root_of, shards_at
from ultar_dataloader.stream.description import Description
from ultar_dataloader.stream.stream import Stream, located_at
from ultar_dataloader.util.wording import counted
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.shelf import Shelf
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.tokens.pieces import PieceView
from ultar_dataloader.views.view import View

_STEP_ROWS_MAX = 2**20
_CHOICES: dict[str, dict[str, Any]] = {
    "shuffle": {"rows": True, "blocks": "blocks", "none": False},
    "uneven": {x: x for x in ("pad", "drop", "keep")},
    "drop_last": {"0": False, "1": True},
    "plan": {x: x for x in ("bins", "padded", "buckets")},
}
_BOUNDS = {
    **dict.fromkeys(("epoch", "start", "limit"), (0, 2**62)),
    **dict.fromkeys(("batch_size", "epochs", "epoch_rows", "lanes", "run_rows"), (1, 2**62)),
    "world_size": (1, 2**14),
    "workers": (0, 1024),
    "version": (1, 2**62),
    "seed": (-(2**63), 2**64 - 1),
}


class Arrays(NamedTuple):
    """The job's own, each with an item for every row."""

    lengths: Any = None
    weights: Any = None


class JobSource(NamedTuple):
    recipe: Recipe
    number: int
    """That of the viewer's dataset which has its samples."""
    version: int | None
    name: str


class Job(NamedTuple):
    stream: Stream
    sources: list[JobSource]
    terms: dict[str, Any]
    """The stream's arguments, and the like, by the names of the form."""
    made_count: int = 0
    """If workers deal out blocks, the stream stands where they began, and so many steps back."""
    told_count: int | None = None
    """How many of those the state tells."""

    def rows_at(self, step: int) -> list[list[tuple[JobSource, View, int]]]:
        if self.told_count is not None and step < -self.told_count:
            raise PageError(f"This state tells only the last {counted(self.told_count, 'step')}.")
        ranks = located_at(self.stream, self.made_count + step, self.terms.get("workers", 0))
        return [[(self.sources[i or 0], view, row) for i, view, row in own] for own in ranks]


def job_of(query: Query, shelf: Shelf, arrays: Arrays) -> Job:
    typed, text = _typed(query), query.text("state")
    if text:
        return _of_state(_state_in(text), typed, shelf, arrays)
    return _of_form(typed, shelf, arrays)


def _typed(query: Query) -> dict[str, Any]:
    typed: dict[str, Any] = {
        name: query.whole(name, 0, least=least, most=most)
        for name, (least, most) in _BOUNDS.items()
        if query.text(name)
    }
    for name, choices in _CHOICES.items():
        if text := query.text(name):
            if text not in choices:
                raise PageError(f"The {name} must be one of {', '.join(choices)}, not {text!r}.")
            typed[name] = choices[text]
    if query.text("capacity"):
        typed["capacity"] = query.number("capacity", 0)
    if words := re.findall(r"[^,;:\s]+", query.text("weights")):
        typed["weights"] = [Query({"weight": x}).number("weight", 0) for x in words]
    return typed


def _of_form(typed: dict[str, Any], shelf: Shelf, arrays: Arrays) -> Job:
    terms: dict[str, Any] = {"shuffle": True, "world_size": 1, **typed}
    is_mix = len(shelf.names) > 1
    if "weights" in terms and not is_mix:
        raise PageError("Weights are for a mix: start the viewer with each of its datasets.")
    if ("plan" in terms) != ("capacity" in terms):
        raise PageError("A plan and its capacity go together; give both or neither.")
    version = terms.get("version")
    sources = [
        JobSource(shelf.viewed(i, version).dataset._recipe, i, version, name if is_mix else "")
        for i, name in enumerate(shelf.names)
    ]
    schedule = None
    if is_mix:
        inner = dict.fromkeys(range(len(sources)), (1,))
        schedule = Schedule.parse(inner, terms.get("weights"), None, "rows")
        terms.setdefault("epochs", None if "epoch_rows" not in terms else 1)
    plan = _plan_of_file(terms, arrays) if "plan" in terms else None
    stream = _stream(sources, terms, schedule, plan, arrays.weights)
    stream.set_epoch(terms.get("epoch", 0))
    return Job(stream, sources, terms)


def _of_state(state: Any, typed: dict[str, Any], shelf: Shelf, arrays: Arrays) -> Job:
    checkpoint = checkpoint_of(state, ())
    told = _terms_in(checkpoint)
    for name, value in typed.items():
        if told.get(name, value) != value:
            raise PageError(
                f"The state has another {name.replace('_', ' ')} than the form. It tells how its "
                "job made the batches, so leave that field empty."
            )
    if not (checkpoint.loop or "batch_size" in typed):
        raise PageError(
            "This state is from an earlier release, and does not tell its batch size. Give it, and "
            "whichever of the stream's other arguments the job had."
        )
    terms = typed | told
    named, count = checkpoint.dataset_version, len(checkpoint.sources)
    versions = named if isinstance(named, list) else [named] * count
    sources = [
        _source_of(checkpoint, i, version, shelf)
        for i, version in zip(range(count), versions, strict=True)
    ]
    schedule = _StoredSchedule((), dict(checkpoint.phases)) if checkpoint.is_mix else None
    plan = _plan_of(checkpoint, sources, terms, arrays)
    stream = _stream(sources, terms, schedule, plan, _weights_of(checkpoint, sources, arrays))
    if not (loop := checkpoint.loop) or not loop.dealing or checkpoint.ranks:
        stream.load_state_dict(state)
        return Job(stream, sources, terms)
    worker_count, start, made_count = loop.dealing
    stream.load_state_dict(state_of("stream", structs.replace(checkpoint, **structs.asdict(start))))
    told_count = made_count
    if loop.known_from > start.position:
        step_rows = checkpoint.world_size * (loop.batch_size or 1)
        told_count = max(0, (checkpoint.position - loop.known_from) // step_rows - worker_count)
    return Job(stream, sources, terms, made_count, told_count)


def _stream(
    sources: list[JobSource],
    terms: dict[str, Any],
    schedule: Schedule | None,
    plan: Plan | None,
    weights: Any,
) -> Stream:
    if terms["world_size"] * (terms.get("batch_size") or 1) > _STEP_ROWS_MAX:
        raise PageError(f"A step can have up to {_STEP_ROWS_MAX:,} rows.")
    others = ("epoch", "workers", "version", "capacity")
    arguments: Any = {name: x for name, x in terms.items() if name not in others}
    arguments |= {"rank": 0, "plan": plan, "weights": weights}
    recipes = {i if schedule else None: x.recipe for i, x in enumerate(sources)}
    reader = RowReader([x.recipe.view for x in sources], labels=schedule and list(recipes))
    return Stream(Description.of(recipes, reader, arguments, schedule), arguments)


class _StoredSchedule(Schedule):
    """It has the state's very weights, since others would take over at its position."""

    def phases(self, row_counts: Mapping[Any, int], means: Any) -> tuple[Phase, ...]:
        first, *later = ((at, tuple(map(int, weights))) for at, weights in self.weights.items())
        return (0, first[1]), *later


def _state_in(text: str) -> Any:
    """Trainers save it within a state of their own."""

    def states(value: Any) -> Iterator[Any]:
        if isinstance(value, dict):
            is_state = value.get("format") in ("ultar-stream", "ultar-mix")
            yield from [value] if is_state else (x for y in value.values() for x in states(y))

    try:
        found = list(states(json.loads(text.removeprefix("\ufeff"))))
    except (ValueError, RecursionError):
        raise PageError("The state is not whole JSON. Save it with json.dumps.") from None
    if len(found) != 1:
        raise PageError("That is not what one Stream's or StreamLoader's state_dict() gives.")
    return found[0]


def _terms_in(checkpoint: Checkpoint) -> dict[str, Any]:
    terms = {x: getattr(checkpoint, x) for x in ("shuffle", "seed", "epoch", "epoch_rows")}
    terms |= {"weights": None, "version": checkpoint.dataset_version, "plan": None}
    terms |= {"world_size": checkpoint.world_size} if checkpoint.world_size else {}
    if plan := checkpoint.plan:
        terms |= {"plan": plan.kind, "start": plan.start, "limit": plan.limit}
    if not plan or plan.capacity:
        terms["capacity"] = plan and plan.capacity
    shapes = [source.shape.blocks or (None, None) for source in checkpoint.sources]
    for name, own in zip(("lanes", "run_rows"), zip(*shapes, strict=True), strict=True):
        # In a mix, they differ only where each dataset has its default.
        terms[name] = own[0] if len(set(own)) == 1 else None
    if loop := checkpoint.loop:
        terms |= {x: getattr(loop, x) for x in Loop.__struct_fields__ if x in _BOUNDS | _CHOICES}
        if checkpoint.shuffle == "blocks" and not plan:
            terms["workers"] = loop.dealing[0] if loop.dealing else 0
    return terms


def _source_of(checkpoint: Checkpoint, index: int, version: int | None, shelf: Shelf) -> JobSource:
    """Any of the viewer's datasets may have its rows, as two splits of one can be in a mix."""
    stored: StoredSource = checkpoint.sources[index]
    label = stored.name or f"dataset {index + 1}"
    numbers = sorted(range(len(shelf.names)), key=lambda number: number != index)
    problems = []
    for number in numbers:
        try:
            today = shelf.viewed(number).dataset
            own = None if version == today.version else version
            recipe = shelf.viewed(number, own).dataset._recipe
            if checkpoint.loop:
                shards = shards_at(root_of(stored.edition), recipe)
        except (PageError, UltarError, UnfollowableError) as error:
            problems.append(str(error).rstrip("."))
            continue
        try:
            recipe = Replayed(stored.edition, shards) if checkpoint.loop else recipe
        except UnfollowableError as error:
            raise PageError(f"The job's {label} cannot be made again, as {error}.") from None
        name = (stored.name or shelf.names[number]) if checkpoint.is_mix else ""
        return JobSource(recipe, number, own, name)
    raise PageError(
        f"The viewer does not have the job's {label} ({problems[0]}). Start it with each of the "
        "job's datasets."
    )


def _plan_of(
    checkpoint: Checkpoint, sources: list[JobSource], terms: dict[str, Any], arrays: Arrays
) -> Plan | None:
    if not (stored := checkpoint.plan):
        return None
    pieces = [view for x in sources if isinstance(view := x.recipe.view, PieceView)]
    if pieces:
        arrays = Arrays(np.concatenate([view.lengths() for view in pieces]))
    return kept_plan(stored.kind, stored.keepsake) or _plan_of_file(terms, arrays)


def _plan_of_file(terms: dict[str, Any], arrays: Arrays) -> Plan:
    if arrays.lengths is None:
        raise PageError("The plan's lengths or ids are needed: start the viewer with --lengths.")
    if not (capacity := terms.get("capacity")):
        raise PageError("Give the plan's capacity, or for Buckets the rows of a group.")
    if terms["plan"] == "buckets":
        return Buckets(arrays.lengths, Query({"rows": f"{capacity:g}"}).whole("rows", 0, least=1))
    return (Bins if terms["plan"] == "bins" else Padded)(arrays.lengths, capacity)


def _weights_of(checkpoint: Checkpoint, sources: list[JobSource], arrays: Arrays) -> Any:
    if not any(x.shape.weights for x in checkpoint.sources):
        return None
    kept = [keepsakes.kept(x.shape.weights) for x in checkpoint.sources]
    found = [Weighted.of_sums(sums).weights() for sums in kept if sums is not None]
    if len(found) == len(sources):
        return np.concatenate(found)
    if arrays.weights is None:
        raise PageError("The weights of the rows are needed: start the viewer with --weights.")
    return arrays.weights
