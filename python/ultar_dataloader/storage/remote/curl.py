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
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import pycurl

from ultar_dataloader._core import Remote
from ultar_dataloader.storage.option_names import is_true
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.faults import AttemptError, RequestFault
from ultar_dataloader.storage.remote.object_version import Span
from ultar_dataloader.storage.settings import Settings
from ultar_dataloader.storage.urls import SAFE

_BODY_BYTES_MAX = 16 << 20
"""Without a range. A page of a listing has 1,000 keys of up to 1,024 bytes, which are encoded."""

_RANGE_BYTES_MIN = 1024
"""A refusal's body says why, and must fit."""

_UPLOAD_BYTES_PER_SECOND_MIN = 16_000
_DRAIN_SECONDS_MAX = 300
"""The kernel's buffers hold megabytes of a body, and while they drain, libcurl sees silence."""

_IDLE_COUNT_MAX = 16

REDIRECT_COUNT_MAX = 10

_HARMLESS_HEADERS = ("accept", "accept-language", "if-match", "referer", "user-agent")
"""Any other may be a login, under whatever name, and so is not sent where a redirect leads."""

_handles: "weakref.WeakSet[Any]" = weakref.WeakSet()
_inherited: list[Any] = []
# A child that freed its parent's handle would end the parent's TLS session.
os.register_at_fork(after_in_child=lambda: _inherited.extend(_handles))

_TOO_LONG = 23
_FAULTS = {
    1: RequestFault(
        errno.EIO, "the URL, or a redirect, has a scheme that is not allowed; see allow_http"
    ),
    3: faults.MALFORMED,
    5: faults.passing("the proxy's name is unknown"),
    6: faults.UNKNOWN_HOST,
    7: faults.REFUSED,
    18: faults.SHORT,
    27: RequestFault(errno.ENOMEM, "out of memory; lower budget_bytes"),
    28: faults.SILENCE,
    42: faults.CANCELLED,
    60: faults.UNTRUSTED,
    77: faults.UNTRUSTED,
}
"""By `CURLcode`. With any other, the connection was lost."""


class Request(NamedTuple):
    address: str
    """It may hold a signature."""
    headers: Mapping[str, str] = {}
    ca_bundle: str | None = None
    """The path of certificates to trust beside the usual ones."""
    is_foreign: bool = False
    """Whether it goes to another server than the one that the user has named."""

    def redirected(self, location: str) -> "Request":
        try:
            address = urljoin(self.address, quote(location, f"{SAFE}#", "latin-1", "replace"))
            old, new = urlsplit(self.address), urlsplit(address)
            # Between the usual ports, a server may lead from http to https.
            is_same = (old.hostname, old.port) == (new.hostname, new.port)
        except ValueError:
            raise AttemptError(faults.MALFORMED) from None
        if (old.scheme, new.scheme) == ("https", "http"):
            raise AttemptError(faults.DOWNGRADE)
        return self._replace(address=address, is_foreign=self.is_foreign or not is_same)


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    """By names in lower case."""
    body: memoryview
    target: Request | None = None
    """The last request, if there were redirects."""

    @classmethod
    def of(cls, status: int, head: bytes, body: memoryview) -> "Reply":
        lines = (line.partition(":") for line in head.decode("latin-1").split("\n")[1:])
        return cls(status, {name.lower(): x.strip() for name, _, x in lines}, body)

    @property
    def location(self) -> str:
        """Where it redirects to, if it does."""
        is_redirect = self.status in (301, 302, 303, 307, 308)
        return self.headers.get("location", "") if is_redirect else ""

    def refusal(self) -> AttemptError:
        fault = faults.of_status(self.status, bytes(self.body[:4096]).decode("latin-1"))
        seconds = _wait_seconds(self.headers)
        return AttemptError(fault, seconds and time.monotonic() + seconds)


def _wait_seconds(headers: Mapping[str, str]) -> float:
    """What Retry-After asks for, or RateLimit; or else 0."""
    said = headers.get("retry-after", "").strip()
    if date := email.utils.parsedate_tz(said):
        return max(0.0, email.utils.mktime_tz(date) - time.time())
    found = re.fullmatch(r"([0-9]{1,9}\.?[0-9]*)", said) or re.search(
        r"\br=0 *; *t=([0-9]{1,9})", headers.get("ratelimit", "")
    )
    return float(found[1]) if found else 0.0


def _failure(code: int, head: bytes) -> AttemptError:
    # A proxy that refuses a tunnel gives no reply, but an error of the connection.
    wants_login = re.match(rb"HTTP/\S+ 407", head)
    return AttemptError(faults.PROXY_LOGIN if wants_login else _FAULTS.get(code, faults.LOST))


def _go_on(*_: int) -> None:
    """libcurl calls it at least once a second, which lets Python handle Ctrl-C."""


class Curl:
    """It belongs to one process, and a remote has one. Wrong options raise `ValueError`."""

    def __init__(self, settings: Settings, remote: Remote) -> None:
        self._settings = settings
        self._remote = remote
        self.headers = settings.client_options.get("default_headers", {})
        self._bundles: dict[str | None, tuple[str, BinaryIO | None]] = {}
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
        for count in range(REDIRECT_COUNT_MAX):
            code, status, head, body = self._remote.get(self._text(request), span, room)
            if code not in (0, _TOO_LONG):
                raise _failure(code, head)
            if not (reply := Reply.of(status, head, body)).location:
                return reply._replace(target=request) if count else reply
            request = request.redirected(reply.location)
        raise AttemptError(faults.CIRCLE)

    def send(self, method: str, request: Request, body: BinaryIO | None) -> Reply:
        """One attempt, with all of a file as its body. It follows no redirects."""
        head, answer = io.BytesIO(), io.BytesIO()
        size = body.seek(0, os.SEEK_END) if body else 0
        sending_seconds = size / _UPLOAD_BYTES_PER_SECOND_MIN
        silence_seconds = min(sending_seconds, _DRAIN_SECONDS_MAX)
        silence_seconds += self._settings.seconds("read_timeout")
        options: dict[str, Any] = self._options | {
            "URL": os.fsencode(request.address),
            "HTTPHEADER": self._header_lines(request),
            "PROXY": self.proxy_for(request.address),
            "CAINFO": self.authorities(request.ca_bundle),
            "CUSTOMREQUEST": method,
            "NOBODY": method == "HEAD",
            "NOPROGRESS": 0,
            "XFERINFOFUNCTION": _go_on,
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
            raise _failure(error.args[0], head.getvalue()) from None
        finally:
            handle.reset()
            self._idle.append(handle)

    def grant(self, url: str, request: Request, *, size: int, tag: str, seconds: float) -> None:
        """For a while, the engine may send this request by itself to read the object."""
        self._remote.grant(url, self._text(request), size=size, tag=tag, seconds=seconds)

    def proxy_for(self, address: str) -> str | None:
        """None leaves it to libcurl, which reads the environment and has the exceptions."""
        given, scheme = self._settings.client_options, address.partition(":")[0]
        # libcurl passes over this spelling, which a request can set for a CGI script.
        is_read = scheme == "http" and not {"http_proxy", "REQUEST_METHOD"} & os.environ.keys()
        usual = os.environ.get("HTTP_PROXY") if is_read else None
        return given.get("proxy_url") or given.get("proxies", {}).get(scheme) or usual or None

    def authorities(self, ca_bundle: str | None = None) -> str:
        """The path of a file with the certificates to trust."""
        if ca_bundle not in self._bundles:
            self._bundles.setdefault(ca_bundle, self._gathered(ca_bundle))
        return self._bundles[ca_bundle][0]

    def _text(self, request: Request) -> list[bytes]:
        proxy, trusted = self.proxy_for(request.address) or "", self.authorities(request.ca_bundle)
        start = request.address, f":proxy {proxy}", f":authorities {trusted}"
        return [*map(os.fsencode, start), *self._header_lines(request)]

    def _header_lines(self, request: Request) -> list[bytes]:
        headers = {name.lower(): x for name, x in {**self.headers, **request.headers}.items()}
        if request.is_foreign:
            headers = {name: x for name, x in headers.items() if name in _HARMLESS_HEADERS}
        lines = [os.fsencode(name) + b": " + os.fsencode(x) for name, x in headers.items()]
        if not all(re.fullmatch(rb"[\w!#$%&'*+.^`|~-]+: [^\0\r\n]*", line) for line in lines):
            raise ValueError("a header or a token has a line break, or a header a wrong name")
        return lines

    def _common_options(self) -> dict[str, int | str | None]:
        given, seconds = self._settings.client_options, self._settings.seconds
        schemes = pycurl.PROTO_HTTPS | pycurl.PROTO_HTTP * is_true(given.get("allow_http", True))
        verifies = not is_true(given.get("allow_invalid_certificates"))
        return {
            "PROTOCOLS": schemes,
            "NOSIGNAL": 1,
            # Clouds limit each connection, so many beat one that is multiplexed.
            "HTTP_VERSION": pycurl.CURL_HTTP_VERSION_1_1,
            "BUFFERSIZE": 256 << 10,
            "CONNECTTIMEOUT_MS": round(1000 * seconds("connect_timeout")),
            "TIMEOUT_MS": round(1000 * seconds("timeout")),
            "USERAGENT": given.get("user_agent", "ultar-dataloader"),
            "NOPROXY": given.get("proxy_excludes"),
            "SSL_VERIFYPEER": int(verifies),
            "SSL_VERIFYHOST": 2 * verifies,
            "PROXY_CAINFO": self.authorities(),
            # With a folder, libcurl would parse the file again for each connection.
            "CAPATH": os.environ.get("SSL_CERT_DIR"),
        }

    def _gathered(self, ca_bundle: str | None) -> tuple[str, BinaryIO | None]:
        """A path, and the file that must stay open for it."""
        import tempfile

        import certifi

        given, usual = self._settings.client_options, ssl.get_default_verify_paths().cafile
        usual = usual or certifi.where()
        bundles = [ca_bundle, given.get("ca_bundle"), given.get("proxy_ca_bundle")]
        ambient = (os.environ.get(x, "") for x in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
        paths = [Path(x) for x in (*bundles, *filter(os.path.exists, ambient)) if x and x != usual]
        texts = [given[x] for x in ("root_certificate", "proxy_ca_certificate") if given.get(x)]
        if not (paths or texts):
            return usual, None
        files = (
            y for x in paths for y in (filter(Path.is_file, x.iterdir()) if x.is_dir() else [x])
        )
        try:
            content = [*map(Path.read_bytes, [Path(usual), *files]), *map(os.fsencode, texts)]
        except OSError as error:
            problem = f"the CA bundle cannot be read: {error.strerror}; check its path"
            raise ValueError(f"{error.filename!r}: {problem}") from None
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - libcurl reads it
        file.write(b"\n".join(content))
        return f"/proc/self/fd/{file.fileno()}", file
