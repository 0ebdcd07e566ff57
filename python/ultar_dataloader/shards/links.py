"""The other paths that local shards have through symbolic links. Deletions go with all of them."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ultar_dataloader.storage.urls import is_url

_HOPS_MAX = 40
"""The kernel's own limit."""

_LISTED_COUNT_MIN = 32
"""For so many shards, listing their folder is quicker than asking about each."""


def aliases(paths: Sequence[bytes]) -> dict[int, list[bytes]]:
    """For the place of each path that has any: its other absolute paths, hop by hop."""
    by_folder: dict[bytes, list[int]] = defaultdict(list)
    for i, path in enumerate(paths):
        by_folder[path[: path.rfind(b"/") + 1]].append(i)
    found = {}
    for folder, places in by_folder.items():
        if is_url(folder):
            continue
        real = os.path.join(os.path.realpath(folder or b"."), b"")
        is_moved = real != os.path.join(os.path.abspath(folder), b"")
        links = _links_in(real) if len(places) >= _LISTED_COUNT_MIN else None
        for i in places if is_moved or links != set() else ():
            name = paths[i][len(folder) :]
            hops = _hops(real + name) if links is None or name in links else ()
            if own := [real + name] * is_moved + list(hops):
                found[i] = own
    return found


def _links_in(folder: bytes) -> set[bytes] | None:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return {entry.name for entry in entries if entry.is_symlink()}
    return None


def _hops(path: bytes) -> Iterator[bytes]:
    for _ in range(_HOPS_MAX):
        try:
            folder, name = os.path.split(os.path.join(os.path.dirname(path), os.readlink(path)))
        except OSError:
            return
        yield os.path.join(os.path.abspath(folder), name)
        yield (path := os.path.join(os.path.realpath(folder), name))
