"""Cuts a view into the units of `derive`: its rows in each source shard."""

import dataclasses
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ultar_dataloader.shards.index import parse_part
from ultar_dataloader.shards.inputs import absolute_folder
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import locate
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.shard_names import archive_stem
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.view import Numbers, Part, View
from ultar_dataloader.writing.derive.side_folder import family_of


class Unit(NamedTuple):
    shard_index: int
    family: str
    """Of its side shards."""
    numbers: "range | Numbers"
    """The view's first for each of its rows, in the order of the shard."""

    def listed(self) -> Numbers:
        numbers = self.numbers
        return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers


def alone(view: View, numbers: Numbers) -> View:
    """Some of its rows, as a view that has no other shards than they need."""
    return View([_trimmed(part.subset(numbers)) for part in view.parts], view.base_index)


def portable(view: View) -> View:
    """Let a view from `alone` forget what is known of other shards, before it is pickled."""
    for shard_set, _ in view.parts:
        if inputs := shard_set.inputs:
            storage = inputs.storage.narrowed(shard_set.shards.paths)
            shard_set.inputs = dataclasses.replace(inputs, paths=[], storage=storage)
    return view


def share_of(part: tuple[int, int] | str | None) -> slice:
    """The units that a call with this `part=` computes."""
    number, count = (0, 1) if part is None else parse_part(part)
    if not count or number > count:
        raise ValueError(f"part must be (i, n) with i from 0 to n - 1, or from 1 to n, not {part}")
    return slice(number % count, None, count)


def units_of(view: View) -> Iterator[Unit]:
    numbers: range | Numbers = range(view.row_count)
    if isinstance(view.base_rows, Runs | None):
        starts = view.shard_starts()
    else:
        rows, numbers = np.unique(view.base_rows, return_index=True)
        starts = rows.searchsorted(np.asarray(view.base.row_starts, np.int64))
    for i, name in enumerate(_names(view.base)):
        if starts[i] < starts[i + 1]:
            yield Unit(i, family_of(name), numbers[starts[i] : starts[i + 1]])


def paths_of(shard_set: ShardSet, storage: Storage) -> list[bytes]:
    paths = map(shard_set.anchored, shard_set.shards.paths)
    return [locate(path, storage).absolute().path for path in paths]


def _trimmed(part: Part) -> Part:
    if part.shard_set.attachment and part.shard_set.attachment.position:
        # Arrays for all positions would take the rows times the longest list.
        return Part(part.shard_set.of_shards(range(len(part.shard_set.shards.paths))), part.rows)
    rows = np.asarray(part.rows, np.int64)
    starts = np.asarray(part.shard_set.row_starts, np.int64)
    has_row = rows >= 0
    kept, owners = np.unique(starts.searchsorted(rows[has_row], "right") - 1, return_inverse=True)
    shard_set = part.shard_set.of_shards(kept.tolist())
    own = np.full(len(rows), -1)
    own[has_row] = (
        rows[has_row] + (np.asarray(shard_set.row_starts[:-1], np.int64) - starts[kept])[owners]
    )
    return Part(shard_set, own)


def _names(shard_set: ShardSet) -> list[str]:
    """As in the folder that was opened, or else as short as can be: more shards change none."""
    if not shard_set.inputs:
        return [f"table-{i:06d}.tar" for i in range(len(shard_set.shards.paths))]
    paths, given = paths_of(shard_set, shard_set.inputs.storage), shard_set.inputs.paths
    top = absolute_folder(shard_set.anchored(given[0]))
    is_folder = len(given) == 1 and all(path.startswith(top) for path in paths)
    names = [path[len(top) :] if is_folder else os.path.basename(path) for path in paths]
    namesakes = defaultdict(list)
    for i, name in enumerate(names):
        namesakes[name].append(i)
    for group in (group for group in namesakes.values() if len(group) > 1):
        columns = zip(*(paths[i].split(b"/")[:-1] for i in group), strict=False)
        shared_count = len(list(itertools.takewhile(lambda x: len(set(x)) == 1, columns)))
        are_distinct = len({paths[i] for i in group}) == len(group)
        for count, i in enumerate(group):
            parts = [x for x in paths[i].split(b"/")[shared_count:] if x]
            names[i] = b"/".join(parts if are_distinct else [b"%d" % count, *parts])
    return [archive_stem(os.fsdecode(name)) + ".tar" for name in names]
