"""`Log`: a dataset's versions, and what each has deleted or corrected."""

from dataclasses import replace
from typing import NamedTuple

from ultar_dataloader.shards.inputs import absolute_folder
from ultar_dataloader.store.difference import Changes, file_changes
from ultar_dataloader.versions.edits import read_edits
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.past import Histories
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset


class Change(NamedTuple):
    version: Version
    files: Changes
    deleted: list[str]
    restored: list[str]
    corrected: list[str]
    purged: list[str]


class Log:
    def __init__(self, past: Histories, top: bytes) -> None:
        self.history, self._fetch_of = past.access(past.inputs, top)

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
        old, new = (
            {key for x in edits if x.kind == "delete" for key in x.keys}
            for edits in (before, after)
        )
        known = [edit.pieces for edit in before]
        corrected = {key for x in after if x.pieces and x.pieces not in known for key in x.keys}
        purge = self.history.purges().get(number)
        keys = sorted(new - old), sorted(old - new), sorted(corrected), purge.keys if purge else []
        return Change(version, file_changes(parent, version), *keys)
