"""`Shelf`: the datasets of the command line, each opened again when its data has moved."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ultar_dataloader.dataset import Dataset
from ultar_dataloader.shards.inputs import Inputs, absolute_folder
from ultar_dataloader.shards.markers import HISTORY
from ultar_dataloader.storage.location import Location, locate
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.shard_names import is_archive
from ultar_dataloader.versions.past import Histories
from ultar_dataloader.viewer.web.history import Log
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset

_VERSIONS_OPEN_MAX = 4
_WATCHED_MAX = 256

_TRUSTED_SECONDS = 10
_TRUSTED_OPENINGS = 50
"""Only opening a dataset finds every change, such as a new shard in a bucket. That is done after
so many seconds, or so many times as long as it takes, whichever is more."""


class Named(NamedTuple):
    """A dataset of the command line."""

    name: str
    open: Callable[..., Dataset]
    """It takes `version=`."""
    inputs: Callable[[], Inputs]
    """At the commit that the Hub has now."""


class Shelf:
    def __init__(self, named: Sequence[Named]) -> None:
        self.names = [each.name for each in named]
        self._followed = list(map(_Followed, named))
        self.ids = [
            short_hash(absolute_folder(name.encode(errors="backslashreplace")))
            for name in self.names
        ]
        """What a tick calls each. Another run may have other datasets, or another order."""

    def number_of(self, query: Query) -> int:
        return query.whole("data", 0, most=len(self.names) - 1)

    def of(self, query: Query, *, age_seconds: float = 0) -> ViewedDataset:
        return self.viewed(self.number_of(query), query.version(), age_seconds=age_seconds)

    def viewed(
        self, number: int, version: int | str | None = None, *, age_seconds: float = 0
    ) -> ViewedDataset:
        """A check that is no older than `age_seconds` is not made again."""
        opened = self._followed[number].current(age_seconds)
        if not version:
            return opened.viewed
        if not (log := Log.of(opened.viewed)):
            raise PageError("To see a version, start the viewer on the folder that has them.", 404)
        if isinstance(version, str):
            version = log.history.version(version).number
        return opened.at(version)


class _Opened:
    """A purge changes the earlier versions too, so those that are open go with today's."""

    def __init__(self, named: Named) -> None:
        start = time.monotonic()
        self._named, self.viewed = named, ViewedDataset(named.open())
        self.at = functools.lru_cache(_VERSIONS_OPEN_MAX)(
            lambda version: ViewedDataset(named.open(version=version))
        )
        self._stamps = self._local_stamps()
        self.checked = time.monotonic()
        self.expiry = self.checked + max(
            _TRUSTED_SECONDS, _TRUSTED_OPENINGS * (self.checked - start)
        )

    @property
    def content(self) -> object:
        base = self.viewed.view.base
        return base.shards, base.past and base.past.marks, self._stamps

    def has_moved(self) -> bool:
        self.checked = time.monotonic()
        if commits := self.viewed.view.commits:
            return not self._named.inputs().storage.commits.items() <= commits.items()
        return self._stamps != self._local_stamps() or any(map(_exists, self._next_records))

    @functools.cached_property
    def _next_records(self) -> list[Location]:
        past, inputs = self.viewed.view.base.past, self.viewed.view.base.inputs
        if isinstance(past, Histories):
            return [
                past.access(past.inputs, top)[0].folder / f"{latest + 1:08d}"
                for top, (_, latest) in zip(past.tops, past.marks, strict=True)
            ]
        if not inputs or is_archive(inputs.paths[0]):
            return []
        return [locate(os.path.join(inputs.paths[0], HISTORY), inputs.storage) / "00000001"]

    def _local_stamps(self) -> list[object]:
        """A folder's stamp tells of files that were added, removed or replaced."""
        base = self.viewed.view.base
        paths = base.anchored_shards().paths
        watched = paths[:: len(paths) // _WATCHED_MAX + 1]
        given = base.inputs.paths[:1] if base.inputs else []
        stamps: list[object] = []
        for path in dict.fromkeys([*given, *watched, *map(os.path.dirname, watched)]):
            with contextlib.suppress(OSError):
                stamps.append(is_url(path) or locate(path, base.storage).stamp())
        return stamps


class _Followed:
    def __init__(self, named: Named) -> None:
        self._named, self._opened, self._lock = named, _Opened(named), threading.Lock()

    def current(self, age_seconds: float) -> _Opened:
        seen, now = self._opened, time.monotonic()
        if now - seen.checked < age_seconds:
            return seen
        if (has_moved := seen.has_moved()) or (not age_seconds and now > seen.expiry):
            with self._lock:
                if self._opened is seen and (has_moved or now > seen.expiry):
                    fresh = _Opened(self._named)
                    if has_moved or fresh.content != seen.content:
                        self._opened = fresh
                    # What has been counted of the same data stays.
                    seen.expiry = fresh.expiry
        return self._opened


def _exists(record: Location) -> bool:
    """Servers have many ways to refuse what they lack. One that is down fails the page's reads."""
    try:
        return record.exists()
    except OSError:
        return False
