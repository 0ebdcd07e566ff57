"""The URLs of the Hugging Face Hub: `hf://datasets/OWNER/NAME@REVISION/PATH`."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

COMMIT = "[0-9a-f]{40}"

_URL = re.compile(
    r"hf://datasets/(\w[\w.-]*/\w[\w.-]*)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*))?",
    re.ASCII | re.DOTALL,
)


class HubUrl(NamedTuple):
    repository: str
    revision: str
    """Empty for the default branch. Once a URL has been admitted, it is a commit."""
    path: str

    @classmethod
    def of(cls, url: str) -> "HubUrl | None":
        found = _URL.fullmatch(url)
        return cls(found[1], unquote(found[2] or ""), found[3] or "") if found else None

    @property
    def url(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"hf://datasets/{self.repository}{revision}/{self.path}"

    @property
    def is_pinned(self) -> bool:
        return re.fullmatch(COMMIT, self.revision) is not None


def index_in(cache: bytes, url: bytes) -> bytes:
    """Where the indexer puts a remote shard's index in a folder that mirrors the root."""
    return os.path.normpath(b"%b/%b.utix" % (cache, url))


def borrow_indexes(cache: bytes, shards: Iterable[bytes]) -> None:
    """Give each shard that lacks one the newest index that the cache has from another commit.

    Most commits leave most shards alone, and the indexer notices the others.
    """
    import glob

    for shard in shards:
        hub_url, own = HubUrl.of(os.fsdecode(shard)), index_in(cache, shard)
        if not hub_url or os.path.exists(own):
            continue
        pattern = glob.escape(own).replace(f"@{hub_url.revision}/".encode(), b"@*/", 1)
        with contextlib.suppress(OSError):
            if others := glob.glob(pattern):
                os.makedirs(os.path.dirname(own), exist_ok=True)
                # A copy would lose its mtime, which tells the shard that it was made from.
                os.link(max(others, key=os.path.getmtime), own)
