"""A bucket, through obstore. Each cloud's subclass says how to log in and where objects are."""

import abc
import datetime
import errno
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.curl import wait_seconds
from ultar_dataloader.storage.remote.faults import AttemptError, Fault
from ultar_dataloader.storage.remote.library import obstore
from ultar_dataloader.storage.remote.servers import obstore_faults
from ultar_dataloader.storage.remote.servers.login import Login
from ultar_dataloader.storage.remote.servers.server import Context, Fetched, Server, check_fetched
from ultar_dataloader.storage.remote.versions import Span, Version
from ultar_dataloader.storage.settings import TIMEOUTS, is_true
from ultar_dataloader.storage.urls import Place

_PART_BYTES = 16 << 20
_PARTS_AT_ONCE = 4

_UPLOAD_BYTES_PER_SECOND_MIN = 16_000
"""obstore's `read_timeout` runs while a body is sent, so an upload gets time for that."""

_Result = TypeVar("_Result")


class Bucket(Server):
    def __init__(self, context: Context, url: str) -> None:
        """Wrong options raise `ValueError`."""
        super().__init__(context)
        scheme, self.name, _ = Place.of(url)
        self.config = dict(self.settings.config)
        """obstore's keywords."""
        self.login: Login | None = None
        """None for anonymous access, and for a login that was given in obstore's own terms."""
        self.is_anonymous = False
        self._store = functools.lru_cache(32)(self._make_store)
        try:
            self.configure(url)
            self._store(0, False)
        except (obstore().exceptions.BaseError, TypeError, ValueError) as error:
            cause = self.settings.scrubbed(str(error))
        else:
            return
        root = f"{scheme}://{self.name}/"
        raise ValueError(f"{root!r}: its client cannot be set up: {cause}; check storage_options=")

    @abc.abstractmethod
    def configure(self, url: str) -> None:
        """Complete `config`, and choose the login."""

    @abc.abstractmethod
    def new_store(self, **keywords: Any) -> Any: ...

    @property
    def can_sign(self) -> bool:
        """Whether we can make requests without obstore."""
        return self.is_anonymous or self.login is not None

    def setting(self, name: str, prefix: str) -> Any:
        """An option, or else the variable that obstore would read for it."""
        return self.config.get(name, os.environ.get(prefix + name.upper()) or None)

    def choose_anonymous(self, prefix: str, *, has_explicit_login: bool) -> None:
        if has_explicit_login:
            self.config.setdefault("skip_signature", False)
        self.is_anonymous = is_true(self.setting("skip_signature", prefix))

    def mend(self, fault: Fault) -> Fault:
        """Remove the cause of a fault where that can be done, and give what it then means."""
        if self.login and (fault.code in faults.EXPIRED_CODES or fault.status == 401):
            self.login.forget()
            self.forget_stores()
        return fault

    def forget_stores(self) -> None:
        self._store.cache_clear()

    def look_up(self, url: str, errand: Errand) -> Version:
        try:
            return self._head(url, errand)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
        # The answer to a HEAD has no body, which would say what is wrong.
        return self.fetch(url, (0, 1), errand, pinned=None)[1]

    def fetch(self, url: str, span: Span, errand: Errand, *, pinned: Version | None) -> Fetched:
        options: dict[str, Any] = {"range": (span[0], sum(span))}
        if pinned and pinned.is_strong:
            options["if_match"] = f'"{pinned.tag}"'

        def attempt(store: Any, path: str) -> Fetched:
            result = obstore().get(store, path, options=options)
            version = Version.of(result.meta)
            data = memoryview(result.bytes())
            errand.answer.fetched_bytes += len(data)
            check_fetched(len(data), span, version, pinned)
            return data, version

        try:
            return self.request(url, errand, attempt)
        except OSError as error:
            if error.errno not in (errno.ERANGE, errno.ESPIPE):
                raise
            # No range of an empty object exists, and some servers send it whole.
            version = self._head(url, errand)
            if pinned and not version.is_same(pinned):
                raise faults.error_of(faults.REPLACED, url) from None
            if span[0] < version.size:
                raise
            return memoryview(b""), version

    def list(self, folder: str, errand: Errand) -> dict[str, Version]:
        listed: dict[str, Version] = {}
        pages: Iterator[Any] | None = None

        def attempt(store: Any, path: str) -> Sequence[Any]:
            nonlocal pages
            # A failure ends the iterator, and the next starts where that one was.
            going, pages = pages, None
            last = next(reversed(listed), None)
            going = going or obstore().list(store, path or None, offset=last, chunk_size=1000)
            page: Sequence[Any] = next(going, [])
            pages = going
            return page

        while page := self.request(folder, errand, attempt):
            listed |= {x["path"]: Version.of(x) for x in page}
            if len(page) < 1000:
                break
        # obstore takes the slash off a folder's marker.
        parents = {x[: found.start()] for x in listed for found in re.finditer("/", x)}
        start = len(Place.of(folder).path)
        return {
            name[start:]: version
            for name, version in listed.items()
            if name[start:] and (version.size or name not in parents)
        }

    def put(self, url: str, content: bytes | str, errand: Errand, *, is_new: bool) -> Version:
        size = len(content) if isinstance(content, bytes) else os.path.getsize(content)
        options: dict[str, Any] = {"use_multipart": False, "mode": "create" if is_new else None}
        sent_bytes, has_parts = size, size > 4 * _PART_BYTES and not is_new
        if has_parts:
            sent_bytes = max(_PART_BYTES, size // 9000)
            options = {
                "use_multipart": True,
                "chunk_size": sent_bytes,
                "max_concurrency": _PARTS_AT_ONCE,
            }

        def attempt(_: Any, path: str) -> Any:
            # Sizes are rounded up, so that few stores are made.
            store = self._store(4 ** -(-sent_bytes.bit_length() // 2), has_parts)
            if isinstance(content, bytes):
                return obstore().put(store, path, content, **options)
            with open(content, "rb") as file:
                return obstore().put(store, path, file, **options)

        tag = self.request(url, errand, attempt)["e_tag"] or os.urandom(8).hex()
        return Version.of({"size": size, "e_tag": tag})

    def remove(self, url: str, errand: Errand) -> None:
        self.request(url, errand, obstore().delete)

    def request(self, url: str, errand: Errand, attempt: Callable[[Any, str], _Result]) -> _Result:
        """Return `attempt(store, path)`."""
        library = obstore()

        def mending() -> _Result:
            try:
                if self.login:
                    self.login.current()
                result = attempt(self._store(0, False), Place.of(url).path)
            except AttemptError as error:
                raise AttemptError(self.mend(error.fault), error.ask_wait) from None
            except (library.exceptions.BaseError, FileNotFoundError, ValueError) as error:
                fault = obstore_faults.classify(
                    error, self.settings.scrubbed, has_logged_in=self.has_read
                )
                raise AttemptError(self.mend(fault), lambda: self._ask_wait(url)) from None
            self.has_read = True
            return result

        return self.client.request(url, errand, mending)

    def sign(self, url: str) -> str:
        minutes = datetime.timedelta(minutes=15)
        return str(obstore().sign(self._store(0, False), "GET", Place.of(url).path, minutes))

    def _head(self, url: str, errand: Errand) -> Version:
        return Version.of(self.request(url, errand, obstore().head))

    def _ask_wait(self, url: str) -> float:
        """obstore does not show a refusal's headers, so they are asked for with a plain request."""
        try:
            request = self.request_for(url)
            return wait_seconds(self.curl.get(request, (0, 1)).headers) if request else 0.0
        except AttemptError:
            # The next attempt will meet it, and say so.
            return 0.0

    def _make_store(self, sent_bytes: int, has_parts: bool) -> Any:
        seconds = {name: self.settings.seconds(name) for name in TIMEOUTS}
        for name in ("read_timeout", "timeout"):
            seconds[name] += sent_bytes / _UPLOAD_BYTES_PER_SECOND_MIN
        client = {"allow_http": True} | self.settings.client_options
        client |= {name: datetime.timedelta(seconds=x) for name, x in seconds.items()}
        # Its own retries pass by the limit on requests, and cannot be cancelled. But only they
        # can repeat one part of an upload.
        retries = {
            "max_retries": self.settings.max_retries if has_parts else 0,
            "retry_timeout": client["timeout"],
        }
        provider = {"credential_provider": self.login} if self.login else {}
        return self.new_store(client_options=client, retry_config=retries, **self.config | provider)
