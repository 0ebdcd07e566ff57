"""`Histories`: finds in the records what a dataset's shards were when a state was taken."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ultar_dataloader._core import Shard, Shards
from ultar_dataloader.shards import links
from ultar_dataloader.shards.inputs import Inputs, absolute_folder
from ultar_dataloader.shards.past import Former, Mark
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.versions.edits import Fetch, read_edits
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.history import History, Version
from ultar_dataloader.versions.placement import Placer
from ultar_dataloader.views.view import Part, View

Fetches = Callable[[Version], Fetch]
Access = Callable[[Inputs, bytes], tuple[History, Fetches]]
"""The history of a folder or a store, and the way to each version's own files."""


def of_folder(inputs: Inputs, top: bytes) -> tuple[History, Fetches]:
    folder = Folder(inputs, top)
    return folder.history, lambda _: folder.fetch


@dataclass(frozen=True)
class Histories:
    inputs: Inputs
    tops: tuple[bytes, ...]
    marks: tuple[Mark, ...]
    access: Access = of_folder

    def shards(self, now: Shards, marks: Sequence[Mark]) -> list[Former]:
        formers: dict[object, Former] = {}
        for top, then, own, history, fetch_of in self._each(marks):
            for x in _formers(history, fetch_of, then, own, now, names_in(now.paths, top)):
                # With folders in folders, the deletions of all of them hold.
                other = formers.get(
                    key := (top, x.name) if x.shard_index is None else x.shard_index
                )
                formers[key] = x._replace(deleted={*x.deleted, *other.deleted}) if other else x
        return list(formers.values())

    def overlaid(self, shard_set: ShardSet, marks: Sequence[Mark]) -> View:
        edits = []
        for top, then, own, history, fetch_of in self._each(marks):
            if then[0]:
                standing = history.version(then[0], until=own[1])
                fetch = _fetch_of(fetch_of, history.version(own[0], until=own[1]), standing)
                overlays = [x for x in read_edits(standing, fetch) if x.kind == "overlay"]
                names = names_in(shard_set.anchored_shards().paths, top)
                placer = Placer(shard_set, names, standing.files)
                edits.append((placer.place(overlays, os.fsdecode(top), is_whole=False), fetch))
        from ultar_dataloader.versions.edited_view import view_of  # It imports numpy.

        *levels, base = view_of(shard_set, edits).parts
        renamed = [Part(x.renamed(dict(shard_set.renames)), rows) for x, rows in levels]
        return View([*renamed, base], len(renamed))

    def deleted_keys(self) -> set[str]:
        keys: set[str] = set()
        for _, _, own, history, fetch_of in self._each(self.marks):
            version = history.version(own[0], until=own[1])
            edits = read_edits(version, fetch_of(version))
            keys.update(key for edit in edits if edit.kind == "delete" for key in edit.keys)
        return keys

    def _each(self, marks: Sequence[Mark]) -> Iterator[tuple[bytes, Mark, Mark, History, Fetches]]:
        """Each history that has its marked version: its top, that mark, and its own."""
        given = marks if len(marks) == len(self.tops) else [(0, 0)] * len(self.tops)
        for top, then, own in zip(self.tops, given, self.marks, strict=True):
            if max(then) <= own[1]:
                yield top, then, own, *self.access(self.inputs, top)


def names_in(paths: Sequence[bytes], top: bytes) -> dict[int, str]:
    """The name in a folder of each shard that lies there, itself or through links."""
    absolute = functools.cache(absolute_folder)
    starts = top, *(() if b"://" in top else (os.path.join(os.path.realpath(top), b""),))
    others, names = links.aliases(paths), {}
    for i, (parent, name) in enumerate(map(os.path.split, paths)):
        forms = absolute(parent) + name, *others.get(i, ())
        within = (x[len(start) :] for x in forms for start in starts if x.startswith(start))
        if found := next(within, None):
            names[i] = os.fsdecode(found)
    return names


def _fetch_of(fetch_of: Fetches, version: Version, earlier: Version) -> Fetch:
    """A store may have freed the earlier version, but later ones share most of its edits."""
    return lambda name: fetch_of(version if name in version.files else earlier)(name)


def _formers(
    history: History,
    fetch_of: Fetches,
    mark: Mark,
    own: Mark,
    now: Shards,
    names: dict[int, str],
) -> Iterator[Former]:
    then = history.version(mark[0] or 1, until=mark[1] or 1)
    standing = history.version(then.number, until=own[1])
    version = history.version(own[0], until=own[1])
    fetch = _fetch_of(fetch_of, version, standing)
    deleted: dict[str, set[int]] = defaultdict(set)
    for edit in read_edits(then, fetch) if mark[0] else ():
        for name, (_, rows) in edit.places.items() if edit.kind == "delete" else ():
            deleted[name].update(rows)
    known = [x.pieces for x in read_edits(standing, fetch)] if mark[0] else []
    corrected: dict[str, set[int]] = defaultdict(set)
    for edit in read_edits(version, fetch):
        for name, (_, rows) in edit.places.items():
            if edit.kind == "delete":
                corrected[name].difference_update(rows)
            elif edit.pieces not in known:
                corrected[name].update(rows)

    by_name = {name: i for i, name in names.items()}
    by_rows = {now.at(i)[3:5]: i for i, name in names.items() if name not in then.files}
    for name in then.shard_names:
        file, left = then.files[name], standing.files[name]
        assert file.facts and left.facts
        index = by_name.get(name, by_rows.get(left.facts))
        is_other = name in version.files and version.files[name].differs_from(left)
        steps = standing.purged_rows.get(name, ())[len(then.purged_rows.get(name, ())) :]
        yield Former(
            name,
            Shard(b"/", b"/", file.size, *file.facts, file.payload_digest),
            index,
            deleted[name],
            _as_first_numbered(steps),
            0 if index is None else len(corrected[names[index]]),
            index is not None and (is_other or not left.fits(now.at(index))),
        )


def _as_first_numbered(steps: Sequence[list[int]]) -> list[int]:
    """The rows that some purges have taken, each of which numbers those that were left."""
    import numpy as np

    from ultar_dataloader.views.runs import Runs

    taken = np.empty(0, "i8")
    for rows in steps:
        taken = np.union1d(taken, Runs.without(taken, 2**62)[rows])
    return list(taken.tolist())
