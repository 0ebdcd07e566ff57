"""What the clouds' buckets share. Each subclass says how to log in, sign, list and join parts."""

import abc
import base64
import errno
import functools
import hashlib
import io
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, BinaryIO, ClassVar, NamedTuple, TypeVar
from urllib.parse import quote, urlencode
from xml.parsers.expat import ExpatError

import msgspec
import xmltodict

from ultar_dataloader.storage.option_names import is_true
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.curl import Reply, Request
from ultar_dataloader.storage.remote.faults import AttemptError, RequestFault
from ultar_dataloader.storage.remote.object_version import ObjectVersion, Span
from ultar_dataloader.storage.remote.servers.login import Login, Provider
from ultar_dataloader.storage.remote.servers.server import Context, Fetched, Server
from ultar_dataloader.storage.urls import UrlParts
from ultar_dataloader.util.threads import Threads, tidy_up

_PART_BYTES = 16 << 20
_PARTS_AT_ONCE = 4
_PART_COUNT_MAX = 9000
"""S3 takes 10,000."""

_NO_BUCKET = RequestFault(
    errno.EIO, "the server's answer is not that of a bucket; check the endpoint"
)
_ODD_NAME = RequestFault(errno.EIO, "a name has //, or a part . or ..; rename it")

_Result = TypeVar("_Result")


class Call(NamedTuple):
    """A request before it is signed."""

    method: str
    key: str = ""
    """Empty for the bucket itself."""
    query: Mapping[str, str] = {}
    headers: Mapping[str, str] = {}
    body: BinaryIO | None = None

    @property
    def tail(self) -> str:
        """What follows the bucket's address."""
        query = urlencode(sorted(self.query.items()), quote_via=quote)
        return (self.key and f"/{quote(os.fsencode(self.key))}") + (query and f"?{query}")


class Upload(NamedTuple):
    """An object that is being sent in parts."""

    put_part: Callable[[int, bytes], str]
    """Takes a number from 1, and gives what names the part afterwards."""
    finish: Callable[[list[str]], str | None]
    """Gives the ETag."""
    abandon: Callable[[], None] = lambda: None


class Bucket(Server):
    prefixes: ClassVar[tuple[str, ...]]
    """What its options' names may start with. The first also starts those of its variables."""
    option_names: ClassVar[Collection[str]]
    if_absent: ClassVar[Mapping[str, str]] = {"If-None-Match": "*"}
    """The header with which a write fails if the object exists."""
    has_conditional_parts: ClassVar[bool] = True

    def __init__(self, context: Context, url: str) -> None:
        """Wrong options raise `ValueError`."""
        super().__init__(context)
        scheme, self.name, _ = UrlParts.of(url)
        self.given = {self._plain(name): value for name, value in self.settings.config.items()}
        variables = (x for x in os.environ.items() if x[0].startswith(self.prefixes[0].upper()))
        self.options = {self._plain(name): value for name, value in variables if value} | self.given
        """Those that are given, and else those of the environment."""
        self.login: Login | None = None
        """None for anonymous access."""
        try:
            if unknown := [name for name in self.given if not self.has_option(name)]:
                raise ValueError(f"{scheme}:// has no option {min(unknown)!r}")
            self.configure(url)
        except (TypeError, ValueError) as error:
            root, cause = f"{scheme}://{self.name}/", self.settings.scrubbed(str(error))
            message = f"{root!r}: its client cannot be set up: {cause}; check storage_options="
            raise ValueError(message) from None

    @classmethod
    def has_option(cls, name: str) -> bool:
        return cls._plain(name) in (*cls.option_names, "credential_provider")

    @abc.abstractmethod
    def configure(self, url: str) -> None:
        """Find its address, and choose the login."""

    @abc.abstractmethod
    def signed(self, call: Call) -> Request: ...

    @abc.abstractmethod
    def list_page(
        self, folder: str, errand: Errand, token: str | None
    ) -> tuple[Iterable[tuple[str, ObjectVersion]], str | None]:
        """Some of the keys that start with the folder's, and the token for the next, if any."""

    @abc.abstractmethod
    def start_upload(self, url: str, errand: Errand, condition: Mapping[str, str]) -> Upload: ...

    def new_login(self, find: Callable[[], Provider], remedy: str) -> Login:
        return Login(find, self.settings, remedy=remedy, has_worked=self.has_read)

    def login_proxies(self) -> dict[str, str]:
        """For a cloud's library. Its metadata service speaks http, and is never behind a proxy."""
        return {"https": proxy} if (proxy := self.curl.proxy_for("https:")) else {}

    def is_set(self, name: str) -> bool:
        return is_true(self.options.get(name))

    def is_anonymous(self, *, has_explicit_login: bool) -> bool:
        """A login in the options beats a variable that asks for none."""
        is_explicit = has_explicit_login or "credential_provider" in self.given
        return is_true((self.given if is_explicit else self.options).get("skip_signature"))

    def mend(self, fault: RequestFault) -> RequestFault:
        """Remove the cause of a fault where that can be done, and give what it then means."""
        return fault

    def request_for(self, url: str) -> Request:
        return self.signed(Call("GET", key_of(url)))

    def look_up(self, url: str, errand: Errand) -> ObjectVersion:
        # The answer to a HEAD has no body, which would say what is wrong.
        version = self.fetch(url, (0, 1), errand, pinned=None)[1]
        if version.size or version.is_strong:
            return version
        # An empty object has no range, and the refusal has no ETag.
        return ObjectVersion.of_headers(
            0, self.send(url, errand, Call("HEAD", key_of(url))).headers
        )

    def fetch(
        self, url: str, span: Span, errand: Errand, *, pinned: ObjectVersion | None
    ) -> Fetched:
        def attempt() -> Fetched:
            return self.get_range(self.request_for(url), span, errand, pinned=pinned)

        try:
            return self._request(url, errand, attempt)
        except OSError as error:
            if error.errno != errno.ERANGE or not span[0]:
                raise
            # Not every refusal of a range says where the object ends.
            version = self.look_up(url, errand)
            if pinned and not version.is_same(pinned):
                raise faults.error_of(faults.REPLACED, url) from None
            if span[0] < version.size:
                raise
            return memoryview(b""), version

    def list(self, folder: str, errand: Errand) -> dict[str, ObjectVersion]:
        prefix, listed, token, seen = UrlParts.of(folder).path, {}, None, {""}
        while True:
            page, following = self.list_page(folder, errand, token)
            for key, version in page:
                # A key that ends in a slash marks a folder.
                if key.startswith(prefix) and not key.endswith("/"):
                    listed[key[len(prefix) :]] = version
            if following is None:
                return listed
            if following in seen:
                raise faults.error_of(_NO_BUCKET, folder)
            seen.add(token := following)

    def put(self, url: str, content: bytes | str, errand: Errand, *, is_new: bool) -> ObjectVersion:
        condition = self.if_absent if is_new else {}
        with _opened(content) as file:
            size = file.seek(0, os.SEEK_END)
            try:
                if size > 4 * _PART_BYTES and (self.has_conditional_parts or not is_new):
                    tag = _put_parts(self.start_upload(url, errand, condition), content, size)
                else:
                    call = Call("PUT", key_of(url), {}, condition, file)
                    tag = self.send(url, errand, call).headers.get("etag")
            except OSError as error:
                if is_new and error.errno == faults.REPLACED.error_number:
                    raise faults.error_of(faults.EXISTS, url) from None
                raise
        return ObjectVersion.of(size, tag or os.urandom(8).hex())

    def remove(self, url: str, errand: Errand) -> None:
        self.send(url, errand, Call("DELETE", key_of(url)))

    def send(self, url: str, errand: Errand, call: Call) -> Reply:
        return self._request(url, errand, functools.partial(self.attempt, _checksummed(call)))

    def document(self, url: str, errand: Errand, call: Call, kind: type[_Result]) -> _Result:
        """The answer to a call, as `parsed` gives it."""
        call = _checksummed(call)
        return self._request(url, errand, lambda: parsed(self.attempt(call), kind))

    def attempt(self, call: Call) -> Reply:
        if call.body:
            call.body.seek(0)
        request = self.signed(call)
        is_get = call.method == "GET"
        reply = (
            self.curl.get(request) if is_get else self.curl.send(call.method, request, call.body)
        )
        if reply.status // 100 != 2:
            raise reply.refusal()
        return reply

    def _request(self, url: str, errand: Errand, attempt: Callable[[], _Result]) -> _Result:
        def renewing() -> _Result:
            if not self.login:
                return attempt()
            used = self.login.current()
            try:
                return attempt()
            except AttemptError as error:
                if not self.login.replaces(used, error.fault):
                    raise
            errand.answer.request_count += 1
            return attempt()

        def mending() -> _Result:
            try:
                return renewing()
            except AttemptError as error:
                raise AttemptError(self.mend(error.fault), error.retry_at) from None

        return self.client.request(url, errand, mending)

    @classmethod
    def _plain(cls, name: str) -> str:
        return functools.reduce(str.removeprefix, cls.prefixes, name.lower())


def key_of(url: str) -> str:
    """libcurl or a proxy would tidy an odd name, and so reach another object."""
    key = UrlParts.of(url).path.strip("/")
    if {"", ".", ".."} & set(key.split("/")):
        raise faults.error_of(_ODD_NAME if key else faults.ABSENT, url)
    return key


def parsed(reply: Reply, kind: type[_Result]) -> _Result:
    """An answer in XML, whose top element is named as the struct `kind` is."""
    top = kind.__name__.lstrip("_")
    try:
        # A key may start or end with a space.
        tree = xmltodict.parse(
            bytes(reply.body),
            xml_attribs=False,
            strip_whitespace=False,
            force_list=("Contents", "Blob"),
        )
        if "Error" in tree:
            # The joining of parts may fail after its status has been sent.
            raise reply._replace(status=500).refusal()
        return msgspec.convert(tree[top] or {}, kind, strict=False)
    except ExpatError:
        is_cut = f"<{top}".encode() in bytes(reply.body[:200])
        raise AttemptError(faults.SHORT if is_cut else _NO_BUCKET) from None
    except (KeyError, ValueError, msgspec.ValidationError):
        raise AttemptError(_NO_BUCKET) from None


def xml_body(tree: dict[str, Any]) -> BinaryIO:
    return io.BytesIO(xmltodict.unparse(tree).encode())


def base64_of(digest: bytes) -> str:
    return base64.b64encode(digest).decode()


def md5(content: bytes = b"") -> Any:
    return hashlib.md5(content, usedforsecurity=False)


def _checksummed(call: Call) -> Call:
    """Every cloud then refuses a body that was damaged on its way."""
    if call.body is None:
        return call
    call.body.seek(0)
    digest = hashlib.file_digest(call.body, md5).digest()  # type: ignore[call-overload]
    return call._replace(headers={**call.headers, "Content-MD5": base64_of(digest)})


def _opened(content: bytes | str) -> BinaryIO:
    return io.BytesIO(content) if isinstance(content, bytes) else open(content, "rb")


def _put_parts(upload: Upload, content: bytes | str, size: int) -> str | None:
    part_bytes = max(_PART_BYTES, size // _PART_COUNT_MAX)

    def put_part(offset: int) -> str:
        with _opened(content) as file:
            file.seek(offset)
            return upload.put_part(1 + offset // part_bytes, file.read(part_bytes))

    try:
        with Threads(_PARTS_AT_ONCE) as pool:
            names = list(pool.map(put_part, range(0, size, part_bytes)))
        return upload.finish(names)
    except BaseException:
        tidy_up(upload.abandon)
        raise
