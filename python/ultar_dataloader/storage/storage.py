"""`Storage`: how one dataset, script or run reaches its paths, whether they are files or URLs."""

import os
import threading
import weakref
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, Unpack

from ultar_dataloader._core import Answer, Remote
from ultar_dataloader.errors import UltarError, UnavailableError
from ultar_dataloader.storage.hub_urls import HubUrl
from ultar_dataloader.storage.remote.object_version import ObjectVersion
from ultar_dataloader.storage.settings import CacheArguments, Settings
from ultar_dataloader.storage.urls import Secrets, is_url, split_secret
from ultar_dataloader.util.cache import cache_folder

if TYPE_CHECKING:
    from ultar_dataloader.storage.remote.service import Service

_THREAD_COUNT_MAX = 128
"""More of Python's threads would only wait for each other."""

_all: "weakref.WeakSet[Storage]" = weakref.WeakSet()


class Storage:
    """It costs nothing until it has admitted a URL.

    Threads may share it. After a fork or a pickle it starts its own threads, and goes on reading
    the same versions of the shards. Its secrets are `Sealed`.
    """

    def __init__(self, **arguments: Unpack[CacheArguments]) -> None:
        self._settings = Settings.parse(arguments)
        self._secrets = Secrets()
        self._pins: dict[str, ObjectVersion] = {}
        self._index_versions: dict[str, ObjectVersion] = {}
        self._id = os.urandom(8).hex()
        self.has_urls = False
        self.commits: dict[str, str] = {}
        """What each repository of the Hub, with its revision as given, has been pinned to."""
        self._join_process()

    def __getstate__(self) -> dict[str, Any]:
        # Other threads may add versions while the state is being pickled.
        shared = (x for x in vars(self).items() if x[0] not in ("remote", "_service", "_lock"))
        return {name: x.copy() if isinstance(x, dict) else x for name, x in shared}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._join_process()

    def _join_process(self) -> None:
        self.remote = Remote()
        """The engine's side. Nobody answers it before `serve`."""
        self._service: Service | None = None
        self._lock = threading.Lock()
        _all.add(self)

    def narrowed(self, paths: Iterable[bytes]) -> Self:
        """A copy that knows the versions of these paths alone."""
        other = type(self).__new__(type(self))
        pins = {url: self._pins[url] for url in map(os.fsdecode, paths) if url in self._pins}
        own = {"_pins": pins, "_index_versions": {}, "commits": self.commits.copy()}
        other.__setstate__(vars(self) | own)
        return other

    def admit(self, given: bytes, *, may_replace: bool = False) -> bytes:
        """Return a path as the engine and all messages should see it: a URL without its secrets."""
        if not is_url(given):
            return given
        url, secret = split_secret(os.fsdecode(given))
        self._secrets.keep(url, secret, may_replace=may_replace)
        self._secrets.keep_spelling(url, os.fsdecode(given))
        if not self.has_urls:
            if not url.startswith(("hf:", "http")):
                self._settings = replace(self._settings, is_for_hub=False)
            # Wrong options should be refused here, and not as the fault of each shard.
            self.service().objects.server_of(url)
            self.has_urls = True
        return os.fsencode(self._pinned(url) if url.startswith("hf:") else url)

    def _pinned(self, url: str) -> str:
        """A branch of the Hub moves, so its commit takes its place."""
        from ultar_dataloader.storage.remote.client import Errand
        from ultar_dataloader.storage.remote.servers.hub import Hub

        if not (hub_url := HubUrl.of(url)):
            raise ValueError(f"{url!r} is not of the form hf://datasets/OWNER/NAME@REVISION/PATH")
        if hub_url.is_pinned:
            return hub_url.url
        if (name := hub_url._replace(path="").url) not in self.commits:
            hub = self.service().objects.server_of(url)
            assert isinstance(hub, Hub)
            try:
                self.commits[name] = hub.commit_of(hub_url, Errand(Answer()))
            except OSError as error:
                raise UnavailableError._of(url, error) from None
        return hub_url._replace(revision=self.commits[name]).url

    def known_bytes(self, paths: Iterable[bytes]) -> int:
        """The size of these remote shards, as far as they have been seen."""
        return sum(x.size for x in map(self._pins.get, map(os.fsdecode, paths)) if x)

    def serve(self) -> Remote | None:
        """Have this process answer the engine. Return the remote, unless no URL needs one."""
        if not self.has_urls:
            return None
        self.service().objects.client.forget_silence()
        return self.remote

    def service(self) -> "Service":
        with self._lock:
            if self._service is None:
                self._service = self._start()
            return self._service

    def forget_indexes(self) -> None:
        """Other processes may have written some since they were listed."""
        self._index_versions.clear()
        if self._service:
            self._service.listed.clear()

    def close(self) -> None:
        """Cancel all requests, for good."""
        _close(self.remote, self._service, os.getpid())

    @property
    def index_cache(self) -> bytes:
        """The folder for indexes that have no other place. It mirrors the root."""
        server_id = self._settings.server_id if self.has_urls else ""
        return cache_folder(b"indexes" + (b"-" + server_id.encode() if server_id else b""))

    def _start(self) -> "Service":
        if missing := [x for x in ("cachetools", "pycurl", "xmltodict") if not _is_installed(x)]:
            raise UltarError(f"URLs need {missing[0]}: pip install 'ultar-dataloader[remote]'")
        # These take longer to import than all the rest of the package.
        from ultar_dataloader.storage.remote.client import Client
        from ultar_dataloader.storage.remote.curl import Curl
        from ultar_dataloader.storage.remote.indexes import Indexes
        from ultar_dataloader.storage.remote.objects import Objects
        from ultar_dataloader.storage.remote.redirects import Redirects
        from ultar_dataloader.storage.remote.servers.server import Context
        from ultar_dataloader.storage.remote.service import Service

        settings = self._settings.opened(has_lost_urls=self._secrets.are_lost)
        client, curl = Client(settings, self.remote.set_cost), Curl(settings, self.remote)
        has_read = bool(self._pins) and not settings.loss
        context = Context(settings, self._secrets, client, curl, Redirects(curl), has_read)
        objects = Objects(context, self._pins, self._id)
        indexes = Indexes(objects, self._index_versions)
        thread_count = min(settings.max_concurrency, _THREAD_COUNT_MAX)
        service = Service(self.remote, objects, indexes, thread_count_max=thread_count)
        closer = weakref.finalize(self, _close, self.remote, service, os.getpid())
        # Daemon threads and other handlers may still read while Python exits.
        closer.atexit = False
        return service


def cancel_all_requests() -> None:
    """For a command that is ending, whose threads may be waiting for a server."""
    for storage in list(_all):
        storage.close()


def _is_installed(name: str) -> bool:
    import importlib.util

    return importlib.util.find_spec(name) is not None


def _close(remote: Remote, service: "Service | None", process_id: int) -> None:
    if os.getpid() == process_id:
        remote.close()
        if service:
            service.objects.client.closing.set()


def _after_fork() -> None:
    for storage in _all:
        storage.remote.reset()
        storage._service, storage._lock = None, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
