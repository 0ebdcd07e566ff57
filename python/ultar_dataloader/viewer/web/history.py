"""`Log`: a dataset's versions, and what each has deleted or corrected."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from ultar_dataloader.shards.inputs import absolute_folder
from ultar_dataloader.store.difference import Changes, file_changes
from ultar_dataloader.versions.edits import Edit, read_edit, read_edits
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.past import Histories
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset


class Edited(NamedTuple):
    key: str
    shard: str
    """It is empty if the sample has left the shards."""


class Change(NamedTuple):
    version: Version
    files: Changes
    deleted: list[Edited]
    restored: list[Edited]
    corrected: list[Edited]
    uncorrected: list[Edited]
    purged: list[str]


class Log:
    def __init__(self, past: Histories, top: bytes) -> None:
        self.history, self._fetch_of = past.access(past.inputs, top)
        self._number = past.marks[past.tops.index(top)][0]

    @classmethod
    def of(cls, viewed: ViewedDataset) -> "Log | None":
        """The history of a folder above would tell of rows outside the dataset."""
        past = viewed.view.base.past
        if not isinstance(past, Histories) or len(past.inputs.paths) > 1:
            return None
        own = (x for x in past.tops if x == absolute_folder(past.inputs.paths[0]))
        return next((cls(past, top) for top in own), None)

    def entries(self) -> list[tuple[Version, list[str]]]:
        """Newest first, each with its tags. They have no files, which would take much memory."""
        tags = list(self.history.tags.items())
        return [
            (replace(x, files={}), [name for name, tag in tags if tag.number == x.number])
            for x in self.history.versions()
        ][::-1]

    def change(self, number: int) -> Change:
        version = self.history.version(number)
        parent = self.history.version(number - 1) if number > 1 else None
        before = read_edits(parent, self._fetch_of(parent)) if parent else []
        after = read_edits(version, self._fetch_of(version))
        old, new = (_samples(x for x in edits if x.kind == "delete") for edits in (before, after))
        purge = self.history.purges().get(number)
        return Change(
            version,
            file_changes(parent, version),
            deleted=_beyond(new, old),
            restored=_beyond(old, new),
            corrected=_overlaid(after, before),
            uncorrected=_overlaid(before, after),
            purged=purge.keys if purge else [],
        )

    def purge_of(self, key: str) -> int | None:
        return next((n for n, purge in self.history.purges().items() if key in purge.keys), None)

    def deletion_of(self, key: str, shard: str | None) -> int | None:
        """The version since which the sample has been deleted, if it is in the viewed one."""
        deletes: dict[str, bool] = {}
        since = None
        for version in self.history.versions():
            if version.number > self._number:
                break
            for name in set(version.edits) - deletes.keys():
                edit = read_edit(version, name, self._fetch_of(version))
                own = _samples([edit]) if edit.kind == "delete" and key in edit.keys else ()
                deletes[name] = any(
                    x.key == key and x.shard and shard in (None, x.shard) for x in own
                )
            is_deleted = any(map(deletes.get, version.edits))
            since = (since or version.number) if is_deleted else None
        return since


def _samples(edits: Iterable[Edit]) -> set[Edited]:
    found: set[Edited] = set()
    for edit in edits:
        placed = [(i, shard) for shard, (ours, _) in edit.places.items() for i in ours]
        strays = set(range(len(edit.keys))).difference(i for i, _ in placed)
        found.update(Edited(edit.keys[i], x) for i, x in [*placed, *((i, "") for i in strays)])
    return found


def _beyond(ours: set[Edited], theirs: set[Edited]) -> list[Edited]:
    """A sample that has only moved to another shard does not count."""
    more = Counter(x.key for x in ours) - Counter(x.key for x in theirs)
    return sorted(x for x in ours - theirs if x.key in more)


def _overlaid(ours: list[Edit], theirs: list[Edit]) -> list[Edited]:
    known = [edit.pieces for edit in theirs]
    return sorted(_samples(x for x in ours if x.pieces and x.pieces not in known))
