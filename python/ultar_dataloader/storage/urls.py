"""Takes the secrets out of URLs. What is left names an object in messages, samples and caches."""

import functools
import os
import re
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote, unquote_to_bytes

from ultar_dataloader.util.sealed import Sealed

WEB = ("http", "https")
FAMILIES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "azure": "az"}
FAMILIES |= {"abfs": "az", "abfss": "az", "http": "http", "https": "http", "hf": "hf"}

SAFE = "%/:@!$&'()*+,;=?[]"
"""What may stand in an address as it is."""

_START = re.compile(f"(?i)(?:{'|'.join(FAMILIES)})://".encode())
_FILE_URL = re.compile(rb"(?is)file://(?:localhost)?(/.*)")

_SIGNING = re.compile(
    r"(?i)x-(amz|goog)-.*|s[a-z]{1,4}|expires|policy|key-pair-id|.*(signature|token|access.*id)"
)
"""The parameters that change when a URL is signed again."""


class Secret(NamedTuple):
    """What a URL had beside its place."""

    login: str = ""
    query: str = ""

    @property
    def identity(self) -> str:
        """The part of the query that may choose the object."""
        pairs = self.query.split("&")
        return "&".join(pair for pair in pairs if not _SIGNING.fullmatch(pair.partition("=")[0]))


_NO_SECRET = Secret()

_Value = TypeVar("_Value")


class UrlParts(NamedTuple):
    scheme: str
    host: str
    path: str
    """Without its first slash, and not percent-encoded."""

    @classmethod
    @functools.lru_cache(1024)
    def of(cls, url: str) -> "UrlParts":
        scheme, _, rest = url.partition("://")
        host, _, path = rest.partition("/")
        return cls(scheme, host, path)


def is_url(path: bytes) -> bool:
    return _START.match(path) is not None


def local_path(given: bytes) -> bytes:
    """The path of a `file://` URL; anything else as it is."""
    if given[:7].lower() != b"file://":
        return given
    # fsspec leaves such URLs unencoded, and lets them be relative.
    path = found[1] if (found := _FILE_URL.fullmatch(given)) else given[7:]
    return path if os.path.lexists(path) else unquote_to_bytes(path)


def split_secret(given: str) -> tuple[str, Secret]:
    scheme, _, rest = given.partition("://")
    scheme, login, query = scheme.lower(), "", ""
    # In a bucket, a question mark is a wildcard. An Azure URL may end in a signature.
    if scheme in WEB or "sig=" in rest.partition("?")[2]:
        rest, _, query = rest.partition("#")[0].partition("?")
    host, _, path = rest.partition("/")
    if FAMILIES[scheme] != "az":
        login, _, host = host.rpartition("@")
    if login and scheme not in WEB:
        raise ValueError(f"a {scheme}:// URL takes no login; give the keys in storage_options=")
    if not host or not re.fullmatch(r"(\[.*\]|[^:]*)(:\d+)?", host):
        raise ValueError(
            f"a {scheme}:// URL has no host, or a wrong port; in a password, percent-encode / ? #"
        )
    if scheme in WEB:
        path = _decoded(path)
    # Without the slash, its secret would also be sent to hosts whose names start the same.
    return f"{scheme}://{host}/{path}", Secret(login, query)


def _decoded(path: str) -> str:
    """An encoded slash is part of a name, and stays so."""
    return "%2F".join(map(unquote, re.split("(?i)%2f", path)))


def _encoded(path: str) -> str:
    return "%2F".join(quote(os.fsencode(part)) for part in path.split("%2F"))


def _fixed_start(path: str) -> str:
    return re.split(r"[{*?\[]", path)[0]


def has_secret(text: bytes) -> bool:
    """Whether it is a URL with a login or a query."""
    try:
        return is_url(text) and any(split_secret(text.decode())[1])
    except ValueError:
        return False


def without_secrets(text: bytes) -> bytes:
    """The same text, unless it is a URL that has any. What may choose the object stays."""
    if not has_secret(text):
        return text
    url, secret = split_secret(text.decode())
    return f"{url}?{secret.identity}".encode()


class _Tables(NamedTuple):
    by_url: dict[str, Secret]
    by_prefix: dict[str, Secret]


class Secrets:
    """Remembers what was taken out of each input, and gives it back for the URLs under that."""

    def __init__(self) -> None:
        self._sealed: list[Sealed[_Tables]] = []
        """After a pickle has lost its tables, new ones follow them."""
        self._spellings: dict[str, str] = {}

    @property
    def are_lost(self) -> bool:
        return any(x.value is None for x in self._sealed)

    @property
    def _tables(self) -> _Tables | None:
        return self._sealed[-1].value if self._sealed else None

    def keep(self, url: str, secret: Secret, *, may_replace: bool) -> None:
        if not any(secret):
            return
        if not (tables := self._tables):
            self._sealed.append(Sealed(tables := _Tables({}, {})))
        by_url, by_prefix = tables
        known = by_url.get(url, secret)
        if known != secret and not (may_replace and known.identity == secret.identity):
            raise ValueError(f"{url!r} is given with two queries; each shard needs its own path")
        by_url[url] = secret
        top = len(url) - len(UrlParts.of(url).path)
        by_prefix[url[:top] + _fixed_start(url[top:])] = secret
        # A history above a shard needs the same login. A query may name another object.
        shared = Secret(secret.login) if secret.identity else secret
        for folder in (url[: i + 1] for i in range(top - 1, len(url)) if url[i] == "/"):
            for name in (".ultar/", "ultar.history."):
                by_prefix.setdefault(folder + name, shared)
        if url.startswith(("az", "abfs")) and "sr=c" in secret.query.split("&"):
            # It signs the container, where versions are looked for.
            by_prefix.setdefault(url[:top], secret)

    def keep_spelling(self, url: str, given: str) -> None:
        """Some servers tell `+` from `%2B`, and a signature holds for one spelling."""
        scheme, host, _ = UrlParts.of(url)
        typed = _fixed_start(UrlParts.of(re.split("[?#]", given)[0]).path)
        spelling = quote(os.fsencode(re.sub("%(?![0-9A-Fa-f]{2})", "%25", typed)), SAFE)
        if scheme in WEB and spelling != _encoded(_decoded(typed)):
            root = f"{scheme}://{host}/"
            self._spellings[root + _decoded(typed)] = root + spelling

    def of(self, url: str) -> Secret:
        tables = self._tables
        return (tables and _longest_start(tables.by_prefix, url)[1]) or _NO_SECRET

    def spelled(self, url: str) -> str:
        """A web URL as it is sent, less its query."""
        end, start = _longest_start(self._spellings, url)
        end = end or len(url) - len(UrlParts.of(url).path)
        return (start or url[:end]) + _encoded(url[end:])


def _longest_start(known: dict[str, _Value], url: str) -> tuple[int, _Value | None]:
    """Of the inputs with which it starts, as an index starts with its shard."""
    for end in range(len(url) if known else 0, 0, -1):
        if value := known.get(url[:end]):
            return end, value
    return 0, None
