"""`derive`: finds what a folder of side shards lacks, has that computed, and joins the result."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor

import numpy as np
from msgspec import structs

from ultar_dataloader.errors import PackError
from ultar_dataloader.storage.location import locate
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import PathLike, optional_folder, whole
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.tasks import submitted
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.view import Numbers, Part, View
from ultar_dataloader.writing.derive import erasure
from ultar_dataloader.writing.derive.addition import Addition, Kept
from ultar_dataloader.writing.derive.coverage import Coverage, require_function
from ultar_dataloader.writing.derive.fingerprint import Fingerprint
from ultar_dataloader.writing.derive.note import count_in, rows_in
from ultar_dataloader.writing.derive.row_inputs import RowInputs
from ultar_dataloader.writing.derive.side_folder import SideFolder, SideShard
from ultar_dataloader.writing.derive.task import Function, Task
from ultar_dataloader.writing.derive.units import (
    Unit,
    alone,
    paths_of,
    portable,
    share_of,
    units_of,
)

_TASK_ROWS = 2**16
"""In this process, small shards share a task, and so one stream."""


def derive(
    view: View,
    function: Function,
    out: PathLike,
    storage: Storage | None,
    *,
    tag: str | None,
    batch_size: int,
    executor: Executor | None,
    part: tuple[int, int] | str | None,
) -> View | None:
    """Return the view with the new fields in front, unless other parts are still missing."""
    if not callable(function):
        raise TypeError(f"derive takes a function first, and then the folder, not {function!r}")
    batch_size = whole("batch_size", batch_size, least=1)
    share = share_of(part)
    folder = _folder_for(view, out, storage)
    if not view.base.packs:
        view.base.lister().check_shards(range(len(view.base.shards.paths)))
    units, job = list(units_of(view)), _Job(view, folder, Fingerprint.of(function, tag))

    due = job.find_due(units[share], job.claim())
    with progress("deriving", sum(len(numbers) for numbers, _ in due)) as advance:
        if executor:
            calls = ((_narrowed(job.task([x])), function, batch_size) for x in due)
            with submitted(executor, Task.run, calls) as row_counts:
                for row_count in row_counts:
                    advance(row_count)
        else:
            for group in _grouped(due):
                job.task(group).run(function, batch_size, advance)

    unchecked = [unit for unit in units if unit.shard_index not in job.found]
    if not (unchecked and job.find_due(unchecked, folder.sizes(), first_only=True)):
        return job.joined()
    if part is None:
        raise PackError(
            f"{str(folder.location)!r} lacks results that were just written; use a folder that "
            "all workers share, and do not derive two versions of a dataset into it at once"
        )
    return None


_Due = tuple[Numbers, Addition]
"""Some of the view's rows, and the side shard that they are computed for."""


class _Job:
    def __init__(self, view: View, folder: SideFolder, function: Fingerprint) -> None:
        self._view, self._folder, self._function = view, folder, function
        self._inputs = RowInputs(view)
        self.found: dict[int, list[tuple[SideShard, Numbers]]] = {}
        """For each source shard whose rows have all been computed: side shards, with the runs that
        they give. A run is its start and stop in the source, and its start in the side shard."""

    def claim(self) -> dict[str, int]:
        sizes = self._folder.claim(self._function, self._inputs.reading)
        erasure.register(self._folder, paths_of(self._view.base, self._folder.storage))
        return sizes

    def find_due(
        self, units: list[Unit], sizes: dict[str, int], *, first_only: bool = False
    ) -> list[_Due]:
        families, due = self._folder.families(sizes, (unit.family for unit in units)), []
        for shard in (shard for family in families.values() for shard in family):
            require_function(self._folder, shard, self._function)
        for unit in units:
            coverage = Coverage(self._view, self._inputs, unit, families[unit.family])
            if not coverage.is_missing.any():
                self.found[unit.shard_index] = [
                    (x, _runs_of(x, rows)) for x, rows in coverage.found
                ]
                continue
            due.append((unit.listed()[coverage.is_missing], self._addition(coverage)))
            if first_only:
                break
        return due

    def task(self, due: list[_Due]) -> Task:
        numbers, additions = zip(*due, strict=True)
        return Task(alone(self._view, np.concatenate(numbers)), self._folder, additions)

    def joined(self) -> View:
        view, shards, pieces, count = self._view, [], [np.empty((0, 3), "i8")], 0
        for shard_index, found in sorted(self.found.items()):
            first = view.base.row_starts[shard_index]
            for shard, runs in (pair for pair in found if len(pair[1])):
                assert shard.note
                shards.append(shard)
                pieces.append(runs + np.array([first, first, count]))
                count += count_in(shard.note.written)
        runs = np.concatenate(pieces)
        runs = runs[runs[:, 0].argsort()]
        values = np.stack([runs[:, 2], np.full(len(runs), -1)], axis=1)
        rows = Runs(np.append(0, runs[:, :2]), np.append(-1, values), view.base.row_count, "i8")
        side = Part(self._folder.shard_set(shards, view.base.io), _at(rows, view, count))
        return View([side, *view.parts], view.base_index + 1)

    def _addition(self, coverage: Coverage) -> Addition:
        unit, is_missing = coverage.unit, coverage.is_missing
        summary = self._inputs.summary(unit.shard_index)
        # The keys of a token pair or a table are any text.
        is_plain = summary.get("container") != "tokens" and self._view.base.table_digest is None
        is_plain &= summary.get("key_rule", "first-dot") == "first-dot"
        return Addition(
            SideShard(unit.family, max((x.number for x in coverage.family), default=0) + 1, None),
            self._function,
            structs.replace(coverage.source, checksums=coverage.checksums),
            # The folder rule can carry any key together with any field.
            "first-dot" if is_plain else "folder",
            coverage.rows[is_missing],
            coverage.hashes[is_missing],
            [Kept(shard, rows, rows, hashes) for shard, rows, hashes in coverage.kept()],
            coverage.outdated,
        )


def _runs_of(shard: SideShard, rows: "Numbers | None") -> Numbers:
    assert shard.note
    if rows is None:
        starts, stops = np.array(shard.note.written, "i8").reshape(-1, 2).T
        return np.stack([starts, stops, (stops - starts).cumsum() - (stops - starts)], axis=1)
    written = rows_in(shard.note.written)
    places = np.flatnonzero(np.isin(written, rows))
    rows = written[places]
    starts, lasts = np.diff(rows, prepend=-2) != 1, np.diff(rows, append=-1) != 1
    return np.stack([rows[starts], rows[lasts] + 1, places[starts]], axis=1)


def _at(runs: Runs, view: View, side_row_count: int) -> "Numbers | Runs | None":
    """The side shards' row for each of the view's."""
    if view.base_rows is None:
        is_same = side_row_count == view.row_count and runs.values.tolist() in ([], [0])
        return None if is_same else runs
    return runs.at(view.base_rows) if isinstance(view.base_rows, Runs) else runs[view.base_rows]


def _grouped(due: Iterable[_Due]) -> Iterator[list[_Due]]:
    group, row_count = [], 0
    for each in due:
        group.append(each)
        if (row_count := row_count + len(each[0])) >= _TASK_ROWS:
            yield group
            group, row_count = [], 0
    if group:
        yield group


def _folder_for(view: View, out: PathLike, storage: Storage | None) -> SideFolder:
    inputs = view.base.inputs
    optional_folder("out", out)
    storage = storage or view.base.storage.narrowed([])
    folder = SideFolder(out, storage)

    def resolved(path: bytes) -> bytes:
        return (locate(path, storage).absolute(follow_links=True) / "").path

    top = resolved(folder.location.path)
    sources = [resolved(view.base.anchored(path)) for path in inputs.paths] if inputs else []
    parents = {os.path.dirname(x) for part in view.parts for x in paths_of(part.shard_set, storage)}
    if top.startswith(tuple(sources)) or any(resolved(x).startswith(top) for x in parents):
        raise PackError(
            f"{str(folder.location)!r} lies in the dataset, or holds shards of it; choose a "
            "folder beside it, and a new one for each function"
        )
    return folder


def _narrowed(task: Task) -> Task:
    return task._replace(view=portable(task.view))
