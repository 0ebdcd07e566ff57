"""Turns the ticks that a browser keeps into rows, and into a list for `delete`."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

from ultar_dataloader.errors import MissingKeyIndexError
from ultar_dataloader.shards.inputs import absolute_folder
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.wording import quoted
from ultar_dataloader.viewer.web.query import PageError, Sample
from ultar_dataloader.viewer.web.shelf import Shelf

_SEARCHED_ROWS_MAX = 1_000_000
"""Beyond this, and without a key index, any key is taken to be in other shards too."""


class Tick(NamedTuple):
    key: str
    shard: str
    rows: list[int]
    """Today's. It has none once its sample is deleted."""


def tick_of(dataset_id: str, sample: Sample) -> str:
    """As a form can carry it, whatever its bytes."""
    return f"{dataset_id} {quote(os.fsencode(sample.shard))} {quote(sample.key)}"


def lists_of(shelf: Shelf, values: Iterable[str]) -> list["TickList"]:
    """One for each dataset that has ticks."""
    by_id: dict[str, list[str]] = defaultdict(list)
    for value in values:
        if value.count(" ") != 2:
            raise PageError("A tick is damaged. Clear the ticks, and tick the samples again.")
        by_id[value.partition(" ")[0]].append(value)
    return [TickList(shelf, i, by_id.pop(x)) for i, x in enumerate(shelf.ids) if x in by_id]


class TickList:
    def __init__(self, shelf: Shelf, number: int, values: list[str]) -> None:
        self.number, self.name, self.viewed = number, shelf.names[number], shelf.viewed(number)
        by_shard: dict[str, dict[str, str]] = defaultdict(dict)
        for value in values:
            shard, key = (unquote(x, errors="surrogateescape") for x in value.split(" ")[1:])
            by_shard[shard][key] = value
        self.live: list[Tick] = []
        self.gone: list[str] = []
        for shard, own in by_shard.items():
            found = self.viewed.rows_in(shard, own)
            self.live += [Tick(key, shard, rows) for key, rows in found.items()]
            self.gone += [value for key, value in own.items() if key not in found]
        self.live.sort(key=lambda x: x.rows)
        stem = re.sub(r"[^A-Za-z0-9_.]+", "-", self.name.rstrip("/").rpartition("/")[2])
        self.file_name = f"keys-{number + 1}-{stem}.txt" if len(shelf.names) > 1 else "keys.txt"

    @property
    def is_copy(self) -> bool:
        """Versions are not made in a store or on the Hub, but in the folder that is sent there."""
        return bool(self.viewed.view.base.packs or self.viewed.view.commits)

    @property
    def command(self) -> str:
        top, inputs = self.viewed.top, self.viewed.view.base.inputs
        words = ["delete", "FOLDER" if self.is_copy else os.fsdecode(top.rstrip(b"/") or top)]
        if inputs and (folder := inputs.index_dir) and not self.is_copy:
            words += ["--index-dir", os.fsdecode(absolute_folder(folder))]
        return shlex.join(["ultar-dataloader", *words, "--keys-from", self.file_name])

    @property
    def is_remote(self) -> bool:
        return is_url(self.viewed.top)

    def text(self) -> bytes:
        for key, shard, rows in self.live:
            if re.search("[\r\n]|^\ufeff", key + shard):
                raise PageError(
                    f"A list cannot hold the key {quoted(key)}. Give it to `delete` by itself."
                )
            if len(rows) > 1:
                raise PageError(
                    f"{quoted(shard)} has the key {quoted(key)} in {len(rows)} rows, which "
                    "`delete` cannot tell apart. Remove that tick."
                )
        plain = self._unique_keys()
        lines = (key if key in plain else f"{key}\t{shard}" for key, shard, _ in self.live)
        return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")

    def _unique_keys(self) -> set[str]:
        """Those that mean one row in the whole folder, also as a line of their own."""
        lookup, inputs = self.viewed.dataset._lookup, self.viewed.view.base.inputs
        if not inputs or [*map(absolute_folder, inputs.paths)] != [self.viewed.top]:
            return set()
        past = self.viewed.view.base.past
        if past and any(shown != latest for shown, latest in past.marks):
            return set()
        if self.viewed.view.row_count > _SEARCHED_ROWS_MAX:
            try:
                lookup.key_index.open()
            except MissingKeyIndexError:
                return set()
        found = lookup.rows_by_key(x.key for x in self.live if x.key.strip() and "\t" not in x.key)
        return {key for key, rows in found.items() if len(rows) == 1}
