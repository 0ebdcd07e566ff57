"""Finds out whether paths name plain shards, a folder with versions or a store, and opens them.

Plain shards pay for no import and no request on account of the other two.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from ultar_dataloader.errors import StoreError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import is_store, versioned_folders
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.shards.survey import open_shards
from ultar_dataloader.shards.token_pair import is_pair
from ultar_dataloader.util.arguments import Backend
from ultar_dataloader.views.view import View

if TYPE_CHECKING:
    from ultar_dataloader.versions.history import History


@dataclass(frozen=True, kw_only=True)
class DatasetOpening:
    """The arguments of a `Dataset`."""

    inputs: Inputs
    version: int | None
    fields: tuple[str, ...] | None
    renames: Mapping[str, str]
    io: Backend
    build: bool
    skip_damaged: bool

    def view(self) -> View:
        options = {"build": self.build, "skip_damaged": self.skip_damaged}
        return self.finish(
            open_view(self.inputs, self.version, fields=self.fields, io=self.io, **options)
        )

    def finish(self, opened: View) -> View:
        """From the view whose fields have their stored names."""
        return opened.renamed(self.renames) if self.renames else opened

    def at_commits(self, commits: Mapping[str, str]) -> Self:
        return replace(self, inputs=self.inputs.at_commits(commits))


def open_view(
    inputs: Inputs,
    version: int | str | None,
    *,
    fields: tuple[str, ...] | None,
    io: Backend,
    build: bool = True,
    skip_damaged: bool = False,
) -> View:
    """Without a version: the shards as they stand, or a store's latest version.

    Version 0 is the shards as they stand, without any history.
    """
    if version == 0:
        if is_store(inputs):
            raise ValueError("a store has no shards but those of its versions, which count from 1")
        shards = open_shards(inputs, build=build, skip_damaged=skip_damaged, io=io)
        return View.of(ShardSet(shards, fields=fields, io=io, inputs=inputs))
    shard_set = None
    if version is None and (inputs.storage.has_urls or not is_store(inputs)):
        shards = open_shards(inputs, build=build, skip_damaged=skip_damaged, io=io)
        if shards.paths or not is_store(inputs):
            shard_set = ShardSet(shards, fields=fields, io=io, inputs=inputs)
    folders = versioned_folders(inputs, shard_set.shards.paths) if shard_set else {}
    if shard_set and not folders:
        return View.of(shard_set)
    from ultar_dataloader.versions import version_view

    if inputs.key_rule and not shard_set:
        raise ValueError("a version has the key rule that it was made with; leave out key_rule=")
    if shard_set:
        return version_view.with_latest_edits(shard_set, folders)
    if version is None or is_store(inputs):
        from ultar_dataloader.store.stored_version import open_version

        opened = open_version(inputs, version, fields=fields, io=io)
        if whole := opened[0].whole_shard_names:
            kind = "token pairs" if is_pair(whole[0]) else "zips or gzipped tars"
            raise StoreError(
                f"{os.fsdecode(inputs.paths[0])!r}: version {opened[0].number} has {kind}, "
                "which are not read in a store; get them with `ultar-dataloader pull STORE DIR`"
            )
    else:
        opened = version_view.open_in_folder(inputs, version, fields=fields, io=io, build=build)
    return version_view.with_own_edits(opened)


def history_of(inputs: Inputs) -> "History":
    from ultar_dataloader.versions.folder import Folder

    folder = Folder(inputs)
    if not is_store(inputs):
        return folder.history
    from ultar_dataloader.store.objects import Store

    return Store(inputs.paths[0], inputs.storage).history()
