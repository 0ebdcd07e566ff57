"""Takes the secrets out of URLs. What is left names an object in messages, samples and caches."""

import functools
import re
from typing import NamedTuple
from urllib.parse import unquote

WEB = ("http", "https")
FAMILIES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "azure": "az"}
FAMILIES |= {"abfs": "az", "abfss": "az", "http": "http", "https": "http"}

_START = re.compile(f"(?i)(?:{'|'.join(FAMILIES)})://".encode())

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


class Place(NamedTuple):
    scheme: str
    host: str
    path: str
    """Without its first slash, and not percent-encoded."""

    @classmethod
    @functools.lru_cache(1024)
    def of(cls, url: str) -> "Place":
        scheme, _, rest = url.partition("://")
        host, _, path = rest.partition("/")
        return cls(scheme, host, path)


def is_url(path: bytes) -> bool:
    return _START.match(path) is not None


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
        # An encoded slash is part of a name, and stays so.
        path = "%2F".join(map(unquote, re.split("(?i)%2f", path)))
    # Without the slash, its secret would also be sent to hosts whose names start the same.
    return f"{scheme}://{host}/{path}", Secret(login, query)


def without_secrets(text: bytes) -> bytes:
    """The same text, unless it is a URL that has any."""
    try:
        url, secret = split_secret(text.decode()) if is_url(text) else ("", Secret())
    except ValueError:
        return text
    return f"{url}?{secret.identity}".encode() if any(secret) else text


class Secrets:
    """Remembers what was taken out of each input, and gives it back for the URLs under that."""

    def __init__(self) -> None:
        self._by_url: dict[str, Secret] = {}
        self._by_prefix: dict[str, Secret] = {}

    def keep(self, url: str, secret: Secret, *, may_replace: bool) -> None:
        if not any(secret):
            return
        known = self._by_url.get(url, secret)
        if known != secret and not (may_replace and known.identity == secret.identity):
            raise ValueError(f"{url!r} is given with two queries; each shard needs its own path")
        self._by_url[url] = secret
        top = len(url) - len(Place.of(url).path)
        self._by_prefix[url[:top] + re.split(r"[{*?\[]", url[top:])[0]] = secret

    def of(self, url: str) -> Secret:
        """That of the longest input with which it starts, as an index starts with its shard."""
        if self._by_prefix:
            for end in range(len(url), 0, -1):
                if secret := self._by_prefix.get(url[:end]):
                    return secret
        return _NO_SECRET
