"""Datasets on the Hugging Face Hub, at one commit. Their bytes come from signed URLs elsewhere.

The Hub limits each user's requests. So whatever it says is kept in the user's cache, for all
processes of the machine. The token goes to the Hub alone, and nothing is written there.
"""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from ultar_dataloader.storage.hub_urls import HubUrl
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.curl import Request
from ultar_dataloader.storage.remote.faults import AttemptError
from ultar_dataloader.storage.remote.object_version import ObjectVersion, Span
from ultar_dataloader.storage.remote.servers.hub_api import HubApi
from ultar_dataloader.storage.remote.servers.server import Context, Fetched, Server, check_fetched
from ultar_dataloader.util.cache import cache_folder, computed_once

_LINK_SECONDS = 50 * 60
"""A signed URL is good for about an hour."""

_SMALL_BYTES_MAX = 10 << 20
"""The Hub serves such files itself, and would count each range. So they are fetched whole."""

_Value = TypeVar("_Value")


class _Link(NamedTuple):
    address: str
    made_at: float

    @property
    def is_fresh(self) -> bool:
        return 0 <= time.time() - self.made_at < _LINK_SECONDS


class Hub(Server):
    write_refusal = (
        "Ultar only reads from the Hub; write to a folder, and send that with `hf upload`"
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._api = HubApi(self.settings, self.client, self.curl)
        self._listings: dict[tuple[HubUrl, bool], dict[str, ObjectVersion]] = {}
        self._links: dict[str, _Link] = {}
        self._small: LRUCache[str, bytes] = LRUCache(4 * _SMALL_BYTES_MAX, len)
        self._lock = threading.Lock()
        self._turns = [threading.RLock() for _ in range(256)]
        # It will hold signed URLs, and the files of private datasets.
        with contextlib.suppress(OSError):
            os.makedirs(cache_folder(b"hub"), 0o700, exist_ok=True)

    def commit_of(self, hub_url: HubUrl, errand: Errand) -> str:
        return self._api.commit_of(hub_url, errand)

    def look_up(self, url: str, errand: Errand) -> ObjectVersion:
        if not (hub_url := HubUrl.of(url)):
            raise faults.error_of(faults.ABSENT, url)
        parts = hub_url.path.split("/")
        above = [hub_url._replace(path="/".join(parts[:i])) for i in range(len(parts))]
        top = next((x for x in above if (x, True) in self._listings), None)
        listed = self._listing(top or above[-1], errand, is_deep=top is not None)
        if version := listed.get(hub_url.path[len((top or above[-1]).path) :].lstrip("/")):
            return version
        raise faults.error_of(faults.ABSENT, url)

    def fetch(
        self, url: str, span: Span, errand: Errand, *, pinned: ObjectVersion | None
    ) -> Fetched:
        version = pinned or self.look_up(url, errand)
        if span[0] >= version.size:
            return memoryview(b""), version
        link = self._link(url, errand)
        if self._is_on_hub(link) and version.size <= _SMALL_BYTES_MAX:
            return memoryview(self._whole(url, link, version, errand))[span[0] : sum(span)], version

        def attempt() -> memoryview:
            data, found = self.get_range(self._request(link), span, errand, pinned=None)
            check_fetched(len(data), span, version._replace(size=found.size), version)
            return data

        try:
            return self.client.request(url, errand, attempt), version
        except PermissionError:
            link = self._link(url, errand, refused=link)
        return self.client.request(url, errand, attempt), version

    def list(self, folder: str, errand: Errand) -> dict[str, ObjectVersion]:
        hub_url = HubUrl.of(folder)
        return dict(self._listing(hub_url, errand, is_deep=True)) if hub_url else {}

    def request_for(self, url: str) -> Request | None:
        link = self._links.get(url)
        return self._request(link) if link and not self._is_on_hub(link) else None

    def etag_of(self, version: ObjectVersion) -> str:
        """A commit's files never change, and the other host has ETags of its own."""
        return ""

    def _is_on_hub(self, link: _Link) -> bool:
        return not self._request(link).is_foreign

    def _request(self, link: _Link) -> Request:
        return self._api.request(link.address)

    def _listing(
        self, hub_url: HubUrl, errand: Errand, *, is_deep: bool
    ) -> dict[str, ObjectVersion]:
        hub_url = hub_url._replace(path=hub_url.path.rstrip("/"))

        def load(data: bytes) -> dict[str, ObjectVersion]:
            return {name: ObjectVersion(size, blob, True) for name, size, blob in json.loads(data)}

        key = hub_url, is_deep
        if key not in self._listings:
            with self._turn(key):
                if key not in self._listings:
                    self._listings[key] = self._kept(
                        key, lambda: _json(self._api.files(hub_url, errand, is_deep=is_deep)), load
                    )
        return self._listings[key]

    def _link(self, url: str, errand: Errand, *, refused: _Link | None = None) -> _Link:
        def compute() -> bytes:
            return _json([self._api.resolve(url, errand), time.time()])

        def load(data: bytes) -> _Link:
            link = _Link(*json.loads(data))
            if link == refused or not link.is_fresh:
                raise ValueError
            return link

        with self._turn(url):
            link = self._links.get(url)
            if not link or link == refused or not link.is_fresh:
                link = self._links[url] = self._kept(url, compute, load)
            return link

    def _whole(self, url: str, link: _Link, version: ObjectVersion, errand: Errand) -> bytes:
        def attempt() -> bytes:
            reply = self._api.check(self.curl.get(self._request(link)))
            errand.answer.fetched_bytes += len(reply.body)
            if len(reply.body) != version.size:
                raise AttemptError(faults.SHORT)
            return bytes(reply.body)

        def load(data: bytes) -> bytes:
            if len(data) != version.size:
                raise ValueError
            return data

        with self._turn(url):
            with self._lock:
                data = self._small.get(version.tag)
            data = data or self._kept(version, lambda: self._api.ask(url, errand, attempt), load)
            with self._lock:
                self._small[version.tag] = data
            return data

    def _turn(self, key: object) -> contextlib.AbstractContextManager[Any]:
        return self._turns[hash(key) % len(self._turns)]

    def _kept(
        self, key: object, compute: Callable[[], bytes], load: Callable[[bytes], _Value]
    ) -> _Value:
        """Another login may be allowed less."""
        return computed_once(b"hub", (self._api.endpoint, self._api.token, key), compute, load)


def _json(value: object) -> bytes:
    return json.dumps(value).encode()
