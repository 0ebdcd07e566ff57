"""Remembers where a server sends the reads of each object. Such servers often limit requests."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from cachetools import LRUCache

from ultar_dataloader.storage.remote.curl import Curl, Reply, Request
from ultar_dataloader.storage.remote.faults import AttemptError
from ultar_dataloader.storage.remote.object_version import Span
from ultar_dataloader.storage.urls import UrlParts

_KEPT_SECONDS = 3600
_KEPT_COUNT_MAX = 1 << 16

_TURN_SECONDS = 2.0
"""How long the other reads of an object wait for the one that asks where it is."""

_SOUND_STATUSES = (206, 416, 429, 503)
"""With any other, the target may have expired or moved."""


class _Target(NamedTuple):
    address: str
    """Empty if the object is where it was asked for."""
    is_foreign: bool
    made_at: float


class Redirects:
    """It belongs to one process, whose threads share it."""

    def __init__(self, curl: Curl) -> None:
        self._curl = curl
        self._targets: LRUCache[str, _Target] = LRUCache(_KEPT_COUNT_MAX)
        self._has_redirected: dict[str, bool] = {}
        """For each host that has given a range."""
        self._asking: dict[str, threading.Event] = {}
        self._lock = threading.Lock()

    def get(self, request: Request, span: Span, *, wants_latest: bool) -> Reply:
        """One attempt. With `wants_latest`, the server itself is asked."""
        for _ in range(2):
            with self._turn(request):
                if wants_latest or (shortcut := self.shortcut(request)) is request:
                    return self._ask(request, span)
            try:
                if (reply := self._curl.get(shortcut, span)).status in _SOUND_STATUSES:
                    break
            except AttemptError:
                self._forget(request, shortcut)
                raise
            self._forget(request, shortcut)
        return reply

    def shortcut(self, request: Request) -> Request:
        """The request for the object's target; or the same one, if none is known."""
        target = self._target_of(request)
        if not (target and target.address):
            return request
        return request._replace(address=target.address, is_foreign=target.is_foreign)

    def is_known(self, request: Request) -> bool:
        """Whether `shortcut` leads straight to the object, as far as answers have shown."""
        host = UrlParts.of(_key_of(request)).host
        return not self._has_redirected.get(host, True) or bool(self._target_of(request))

    def _ask(self, request: Request, span: Span) -> Reply:
        reply, host = self._curl.get(request, span), UrlParts.of(_key_of(request)).host
        if reply.status == 206:
            with self._lock:
                self._has_redirected[host] = self._has_redirected.get(host) or bool(reply.target)
                if self._has_redirected[host]:
                    last = reply.target or Request("")
                    target = _Target(last.address, last.is_foreign, time.time())
                    self._targets[_key_of(request)] = target
        return reply

    @contextlib.contextmanager
    def _turn(self, request: Request) -> Iterator[None]:
        """Wait if another thread is finding out where the object is."""
        key = _key_of(request)
        if self.is_known(request):
            yield
        elif (other := self._asking.setdefault(key, own := threading.Event())) is not own:
            other.wait(_TURN_SECONDS)
            yield
        else:
            try:
                yield
            finally:
                self._asking.pop(key).set()

    def _target_of(self, request: Request) -> _Target | None:
        with self._lock:
            target = self._targets.get(_key_of(request))
        return target if target and 0 <= time.time() - target.made_at < _KEPT_SECONDS else None

    def _forget(self, request: Request, shortcut: Request) -> None:
        """Another thread may have found a new target meanwhile."""
        with self._lock:
            if (kept := self._targets.get(_key_of(request))) and kept.address == shortcut.address:
                del self._targets[_key_of(request)]


def _key_of(request: Request) -> str:
    """A signature may be new each time, and the path names the object."""
    return request.address.partition("?")[0]
