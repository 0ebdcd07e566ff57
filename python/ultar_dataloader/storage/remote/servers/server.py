"""What every kind of server can be asked, and the ranged GET that all of them answer."""

import abc
import contextlib
import errno
import re
from typing import NamedTuple

from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Client, Errand
from ultar_dataloader.storage.remote.curl import Curl, Request
from ultar_dataloader.storage.remote.faults import AttemptError
from ultar_dataloader.storage.remote.object_version import ObjectVersion, Span
from ultar_dataloader.storage.remote.redirects import Redirects
from ultar_dataloader.storage.settings import Settings
from ultar_dataloader.storage.urls import Secrets

Fetched = tuple[memoryview, ObjectVersion]

_ROUTE_SECONDS = 120.0
"""Well within the 15 minutes for which clouds accept a signature."""


class Context(NamedTuple):
    settings: Settings
    secrets: Secrets
    client: Client
    curl: Curl
    redirects: Redirects
    has_read: bool
    """Whether another process has read with these settings, so that they are known to be right."""


class Server(abc.ABC):
    """It belongs to one process, whose threads share it. Failures are `OSError`s with a cause."""

    write_refusal = ""
    """Why it takes no writes, if it takes none."""

    def __init__(self, context: Context) -> None:
        self.settings, self.secrets, self.client, self.curl, self.redirects, self.has_read = context

    @abc.abstractmethod
    def look_up(self, url: str, errand: Errand) -> ObjectVersion: ...

    @abc.abstractmethod
    def fetch(
        self, url: str, span: Span, errand: Errand, *, pinned: ObjectVersion | None
    ) -> Fetched:
        """One ranged request. It gives fewer bytes only where the object ends."""

    @abc.abstractmethod
    def list(self, folder: str, errand: Errand) -> dict[str, ObjectVersion]:
        """The objects below a folder, by relative name."""

    def check_writable(self, url: str) -> None:
        if self.write_refusal:
            raise OSError(errno.EACCES, self.write_refusal, url)

    def put(self, url: str, content: bytes | str, errand: Errand, *, is_new: bool) -> ObjectVersion:
        """Write bytes, or the file at a path. With `is_new`, raise if the object exists."""
        raise OSError(errno.EACCES, self.write_refusal, url)

    def remove(self, url: str, errand: Errand) -> None:
        raise OSError(errno.EACCES, self.write_refusal, url)

    @abc.abstractmethod
    def request_for(self, url: str) -> Request | None:
        """How any client can get the object for some minutes, if that is known without asking."""

    def etag_of(self, version: ObjectVersion) -> str | None:
        """What an answer's ETag must be, or "" for any. None if an ETag cannot tell."""
        return version.tag if version.is_strong else None

    def grant(self, url: str, version: ObjectVersion) -> None:
        """Let the engine read an object without us, until it meets anything but the right bytes."""
        if (tag := self.etag_of(version)) is None:
            return
        with contextlib.suppress(AttemptError):
            if (request := self.request_for(url)) and self.redirects.is_known(request):
                request = self.redirects.shortcut(_pinned(request, version) if tag else request)
                self.curl.grant(url, request, size=version.size, tag=tag, seconds=_ROUTE_SECONDS)

    def get_range(
        self, request: Request, span: Span, errand: Errand, *, pinned: ObjectVersion | None
    ) -> Fetched:
        """One attempt at `fetch`."""
        offset = span[0]
        # Whoever wants an object as it is now reads its start first.
        wants_latest = not (pinned or offset)
        reply = self.redirects.get(_pinned(request, pinned), span, wants_latest=wants_latest)
        said = reply.headers.get("content-range", "")
        found = re.fullmatch(r"bytes (?:([0-9]{1,18})-[0-9]+|\*)/([0-9]{1,18})", said)
        if reply.status == 206 and said.endswith("/0"):
            body, total = memoryview(b""), 0
        elif reply.status == 206:
            errand.answer.fetched_bytes += len(reply.body)
            if not found or found[1] is None or int(found[1]) != offset:
                raise AttemptError(faults.OTHER_RANGE)
            body, total = reply.body, int(found[2])
        elif reply.status == 416 and (found or not offset):
            body, total = memoryview(b""), int(found[2]) if found else 0
            if offset < total:
                raise reply.refusal()
        elif reply.status == 200:
            # No range of an empty object exists, and some servers send it whole.
            if reply.body or reply.headers.get("content-length") != "0":
                raise AttemptError(faults.NO_RANGES)
            body, total = reply.body, 0
        else:
            raise reply.refusal()
        version = ObjectVersion.of_headers(total, reply.headers)
        check_fetched(len(body), span, version, pinned)
        return body, version


def check_fetched(
    byte_count: int, span: Span, version: ObjectVersion, pinned: ObjectVersion | None
) -> None:
    # Not every server heeds If-Match.
    if pinned and not version.is_same(pinned):
        raise AttemptError(faults.REPLACED)
    if byte_count != max(0, min(span[1], version.size - span[0])):
        raise AttemptError(faults.SHORT)


def _pinned(request: Request, version: ObjectVersion | None) -> Request:
    if not (version and version.is_strong):
        return request
    return request._replace(headers={**request.headers, "If-Match": f'"{version.tag}"'})
