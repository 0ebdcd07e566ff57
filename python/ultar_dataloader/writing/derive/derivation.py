"""`derive`: finds what a folder of side shards lacks, has that computed, and joins the result."""

import dataclasses
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from ultar_dataloader._core import Shards
from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.index import parse_part
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import locate
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import PathLike, optional_folder, whole
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.tasks import submitted
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.view import Part, View
from ultar_dataloader.writing.derive.side_folder import Note, SideFolder, rows_in
from ultar_dataloader.writing.derive.task import Function, Task
from ultar_dataloader.writing.derive.units import Unit, others_of, paths_of, units_of


def derive(
    view: View,
    function: Function,
    out: PathLike,
    storage: Storage | None,
    *,
    batch_size: int,
    executor: Executor | None,
    part: tuple[int, int] | str | None,
) -> View | None:
    """Return the view with the new fields in front, unless other parts are still missing."""
    if not callable(function):
        raise TypeError(f"derive takes a function first, and then the folder, not {function!r}")
    batch_size = whole("batch_size", batch_size, least=1)
    number, count = (0, 1) if part is None else parse_part(part)
    if not count or number > count:
        raise ValueError(f"part must be (i, n) with i from 0 to n - 1, or from 1 to n, not {part}")
    folder = _folder_for(view, out, storage)
    units = list(units_of(view))
    if not view.base.packs:
        view.base.lister().check_shards(range(len(view.base.shards.paths)))

    own = units[number % count :: count]
    notes = _notes(folder, own, folder.claim())
    due = [(unit, notes[unit.name]) for unit in own]
    due = [pair for pair in due if _task(view, folder, *pair)]
    tasks = (task for pair in due if (task := _task(view, folder, *pair)))
    with progress("deriving", sum(len(unit.numbers) for unit, _ in due)) as advance:
        if executor:
            calls = ((_narrowed(task), function, batch_size) for task in tasks)
            with submitted(executor, Task.run, calls) as row_counts:
                for row_count in row_counts:
                    advance(row_count)
        else:
            for task in tasks:
                task.run(function, batch_size, advance)

    unchecked = [unit for unit in units if unit.name not in notes] + [unit for unit, _ in due]
    if unchecked:
        notes |= _notes(folder, unchecked, folder.sizes())
    if not any(_task(view, folder, unit, notes[unit.name]) for unit in unchecked):
        return _joined(view, folder, [(x, note) for x in units if (note := notes[x.name])])
    if part is None:
        raise PackError(
            f"{str(folder.location)!r} lacks results that were just written; use a folder that "
            "all workers share, and that no other dataset is derived into"
        )
    return None


def _folder_for(view: View, out: PathLike, storage: Storage | None) -> SideFolder:
    inputs = view.base.inputs
    optional_folder("out", out)
    assert inputs
    storage = storage or inputs.storage.narrowed([])
    folder = SideFolder(out, storage)

    def resolved(path: bytes) -> bytes:
        return (locate(path, storage).absolute(follow_links=True) / "").path

    top = resolved(folder.location.path)
    sources = [resolved(view.base.anchored(path)) for path in inputs.paths]
    parents = {os.path.dirname(x) for part in view.parts for x in paths_of(part.shard_set, storage)}
    if top.startswith(tuple(sources)) or any(resolved(x).startswith(top) for x in parents):
        raise PackError(
            f"{str(folder.location)!r} lies in the dataset, or holds shards of it; choose a "
            "folder beside it, and a new one for each function"
        )
    return folder


def _notes(folder: SideFolder, units: list[Unit], sizes: dict[str, int]) -> dict[str, Note | None]:
    with ThreadPoolExecutor(16) as pool:
        notes = pool.map(lambda unit: folder.note(unit.name, sizes), units)
        return {unit.name: note for unit, note in zip(units, notes, strict=True)}


def _task(view: View, folder: SideFolder, unit: Unit, note: Note | None) -> Task | None:
    """What is left to do for a unit, if anything."""
    source = view.base.shards.at(unit.shard_index)[3:]
    # An index of version 1 has no digest of the payloads.
    if note and (note.source[:2] != source[:2] or len({*note.source[2:], source[2]} - {0}) > 1):
        note = None
    if note and view.is_plain and (note.others, note.computed) == ("", (0, source[0])):
        return None
    alone = unit.alone(view)
    others = others_of(alone)
    if not note or note.others != others:
        note = Note(source=source, others=others, computed=(), written=(), facts=(0, 0, 0, 0))
    missing = np.flatnonzero(~np.isin(np.asarray(alone.base_rows), rows_in(note.computed)))
    return Task(alone.subset(missing), folder, unit.name, note) if len(missing) else None


def _narrowed(task: Task) -> Task:
    """It is pickled, and need not take along what is known of other shards."""
    for shard_set, _ in task.view.parts:
        if inputs := shard_set.inputs:
            storage = inputs.storage.narrowed(shard_set.shards.paths)
            shard_set.inputs = dataclasses.replace(inputs, paths=[], storage=storage)
    return task


def _joined(view: View, folder: SideFolder, done: list[tuple[Unit, Note]]) -> View:
    shards = Shards.of(folder.shard(unit.name, note) for unit, note in done if note.written)
    inputs = Inputs([folder.location.path], None, folder.storage.narrowed([]))
    side = ShardSet(shards, fields=None, io=view.base.io, inputs=inputs)
    starts, values = zip((0, -1), *_runs(view.base, done), strict=True)
    runs = Runs(starts, values, view.base.row_count, np.int64)
    if view.base_rows is None:
        rows = None if side.row_count == view.row_count else runs
    else:
        rows = runs.at(view.base_rows) if isinstance(view.base_rows, Runs) else runs[view.base_rows]
    return View([Part(side, rows), *view.parts], view.base_index + 1)


def _runs(base: ShardSet, done: list[tuple[Unit, Note]]) -> Iterator[tuple[int, int]]:
    """From each of these rows of the base on, the side shards' rows count from that one."""
    count = 0
    for unit, note in done:
        first = base.row_starts[unit.shard_index]
        for start, stop in zip(note.written[::2], note.written[1::2], strict=True):
            yield from [(first + start, count), (first + stop, -1)]
            count += stop - start
