"""Requests through the libcurl that comes with pycurl.

GETs go through the engine, and so share its connections. All others go through pycurl itself.
"""

import email.utils
import errno
import io
import math
import os
import re
import ssl
import time
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import pycurl

from ultar_dataloader._core import Remote
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.faults import AttemptError, RequestFault
from ultar_dataloader.storage.remote.object_version import Span
from ultar_dataloader.storage.settings import Settings, is_true

_BODY_BYTES_MAX = 16 << 20
"""Without a range. A page of a listing has 1,000 keys of up to 1,024 bytes, which are encoded."""

_RANGE_BYTES_MIN = 1024
"""A refusal's body says why, and must fit."""

_UPLOAD_BYTES_PER_SECOND_MIN = 16_000
_DRAIN_SECONDS_MAX = 300
"""The kernel's buffers hold megabytes of a body, and while they drain, libcurl sees silence."""

_IDLE_COUNT_MAX = 16

_handles: "weakref.WeakSet[Any]" = weakref.WeakSet()
_inherited: list[Any] = []
# A child that freed its parent's handle would end the parent's TLS session.
os.register_at_fork(after_in_child=lambda: _inherited.extend(_handles))

_TOO_LONG = 23
_FAULTS = {
    1: RequestFault(
        errno.EIO, "the URL, or a redirect, has a scheme that is not allowed; see allow_http"
    ),
    3: RequestFault(errno.EIO, "the URL, or a redirect, is malformed; check it"),
    5: faults.passing("the proxy's name is unknown"),
    6: faults.UNKNOWN_HOST,
    7: faults.REFUSED,
    18: faults.SHORT,
    27: RequestFault(errno.ENOMEM, "out of memory; lower budget_bytes"),
    28: faults.SILENCE,
    42: faults.CANCELLED,
    47: RequestFault(errno.EIO, "the server redirects in a circle; check the URL"),
    60: faults.UNTRUSTED,
    77: faults.UNTRUSTED,
}
"""By `CURLcode`. With any other, the connection was lost."""


class Request(NamedTuple):
    address: str
    """It may hold a signature."""
    headers: Mapping[str, str] = {}


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    """By names in lower case."""
    body: memoryview

    @classmethod
    def of(cls, status: int, head: bytes, body: memoryview) -> "Reply":
        lines = (line.partition(":") for line in head.decode("latin-1").split("\n")[1:])
        return cls(status, {name.lower(): x.strip() for name, _, x in lines}, body)

    def refusal(self) -> AttemptError:
        fault = faults.of_status(self.status, bytes(self.body[:4096]).decode("latin-1"))
        return refusal(fault, self.headers)


def _wait_seconds(headers: Mapping[str, str]) -> float:
    """What Retry-After asks for, or RateLimit; or else 0."""
    said = headers.get("retry-after", "").strip()
    if date := email.utils.parsedate_tz(said):
        return max(0.0, email.utils.mktime_tz(date) - time.time())
    found = re.fullmatch(r"([0-9]{1,9}\.?[0-9]*)", said) or re.search(
        r"\br=0 *; *t=([0-9]{1,9})", headers.get("ratelimit", "")
    )
    return float(found[1]) if found else 0.0


def refusal(fault: RequestFault, headers: Mapping[str, str]) -> AttemptError:
    seconds = _wait_seconds(headers)
    return AttemptError(fault, seconds and time.monotonic() + seconds)


class Curl:
    """It belongs to one process, and a remote has one. Wrong options raise `ValueError`."""

    def __init__(self, settings: Settings, remote: Remote) -> None:
        self._settings = settings
        self._remote = remote
        self.headers = settings.client_options.get("default_headers", {})
        self._text(Request(""))
        self._options = self._common_options()
        self._idle: deque[Any] = deque(maxlen=_IDLE_COUNT_MAX)
        """pycurl's handles, each of which may keep a connection open."""
        remote.connect(
            getattr(pycurl, "_pycurl", pycurl).__file__ or "",
            {getattr(pycurl, name): value for name, value in self._options.items()},
            silence_seconds=settings.seconds("read_timeout"),
            transfer_count=settings.max_concurrency,
        )

    def get(self, request: Request, span: Span | None = None) -> Reply:
        """One attempt, which follows redirects. Any status is a reply."""
        room = max(span[1], _RANGE_BYTES_MIN) if span else _BODY_BYTES_MAX
        code, status, head, body = self._remote.get(self._text(request), span, room)
        if code not in (0, _TOO_LONG):
            raise AttemptError(_FAULTS.get(code, faults.LOST))
        return Reply.of(status, head, body)

    def send(self, method: str, request: Request, body: BinaryIO | None) -> Reply:
        """One attempt, with all of a file as its body. It follows no redirects."""
        address, *lines = self._text(request)
        head, answer = io.BytesIO(), io.BytesIO()
        size = body.seek(0, os.SEEK_END) if body else 0
        sending_seconds = size / _UPLOAD_BYTES_PER_SECOND_MIN
        silence_seconds = min(sending_seconds, _DRAIN_SECONDS_MAX)
        silence_seconds += self._settings.seconds("read_timeout")
        options: dict[str, Any] = self._options | {
            "URL": address,
            "HTTPHEADER": lines,
            "CUSTOMREQUEST": method,
            "NOBODY": method == "HEAD",
            "FOLLOWLOCATION": 0,
            "HEADERFUNCTION": head.write,
            "WRITEFUNCTION": answer.write,
            "MAXFILESIZE": _BODY_BYTES_MAX,
            "LOW_SPEED_LIMIT": 1,
            "LOW_SPEED_TIME": math.ceil(silence_seconds),
            "TIMEOUT": math.ceil(min(self._settings.seconds("timeout") + sending_seconds, 2e6)),
        }
        if body:
            body.seek(0)
            options |= {"UPLOAD": 1, "INFILESIZE_LARGE": size, "READFUNCTION": body.read}
        try:
            handle = self._idle.pop()
        except IndexError:
            _handles.add(handle := pycurl.Curl())
        try:
            for name, value in options.items():
                if value is not None:
                    handle.setopt(getattr(pycurl, name), value)
            handle.perform()
            return Reply.of(
                handle.getinfo(pycurl.RESPONSE_CODE), head.getvalue(), answer.getbuffer()
            )
        except pycurl.error as error:
            raise AttemptError(_FAULTS.get(error.args[0], faults.LOST)) from None
        finally:
            handle.reset()
            self._idle.append(handle)

    def grant(self, url: str, request: Request, *, size: int, tag: str, seconds: float) -> None:
        """For a while, the engine may send this request by itself to read the object."""
        self._remote.grant(url, self._text(request), size=size, tag=tag, seconds=seconds)

    def _text(self, request: Request) -> list[bytes]:
        headers = {name.lower(): x for name, x in {**self.headers, **request.headers}.items()}
        lines = [os.fsencode(name) + b": " + os.fsencode(x) for name, x in headers.items()]
        if not all(re.fullmatch(rb"[\w!#$%&'*+.^`|~-]+: [^\0\r\n]*", line) for line in lines):
            raise ValueError("a header or a token has a line break, or a header a wrong name")
        return [os.fsencode(request.address), *lines]

    def _common_options(self) -> dict[str, int | str | None]:
        given, seconds = self._settings.client_options, self._settings.seconds
        schemes = pycurl.PROTO_HTTPS | pycurl.PROTO_HTTP * is_true(given.get("allow_http", True))
        verifies = not is_true(given.get("allow_invalid_certificates"))
        authorities = self._authorities()
        return {
            "PROTOCOLS": schemes,
            "REDIR_PROTOCOLS": schemes,
            "FOLLOWLOCATION": 1,
            "MAXREDIRS": 10,
            "NOSIGNAL": 1,
            # Clouds limit each connection, so many beat one that is multiplexed.
            "HTTP_VERSION": pycurl.CURL_HTTP_VERSION_1_1,
            "BUFFERSIZE": 256 << 10,
            "CONNECTTIMEOUT_MS": round(1000 * seconds("connect_timeout")),
            "TIMEOUT_MS": round(1000 * seconds("timeout")),
            "USERAGENT": given.get("user_agent", "ultar-dataloader"),
            "PROXY": given.get("proxy_url"),
            "NOPROXY": given.get("proxy_excludes"),
            "SSL_VERIFYPEER": int(verifies),
            "SSL_VERIFYHOST": 2 * verifies,
            "CAINFO": authorities,
            "PROXY_CAINFO": authorities,
            # With a folder, libcurl would parse the file again for each connection.
            "CAPATH": os.environ.get("SSL_CERT_DIR"),
        }

    def _authorities(self) -> str:
        """The path of a file with the certificates to trust."""
        import tempfile

        import certifi

        path = ssl.get_default_verify_paths().cafile or certifi.where()
        names = ("root_certificate", "proxy_ca_certificate")
        if not (added := list(filter(None, map(self._settings.client_options.get, names)))):
            return path
        self._certificates = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - libcurl reads it
        with open(path, "rb") as usual:
            self._certificates.write(b"\n".join([usual.read(), *map(os.fsencode, added)]))
        return f"/proc/self/fd/{self._certificates.fileno()}"
