"""Walks a local folder."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Entry(NamedTuple):
    name: bytes
    """From the top."""
    path: bytes
    status: os.stat_result | OSError
    is_link: bool = False
    is_loop: bool = False
    """It is a link to a folder above it, or a folder to avoid, and so was not entered."""


def walk(
    top: bytes,
    *,
    skips: Callable[[os.DirEntry[bytes]], bool] = lambda entry: False,
    follows_links: bool = True,
    avoids: os.stat_result | None = None,
) -> Iterator[Entry]:
    """Give all that lies below `top`. What `skips` accepts is neither given nor entered.

    A folder that cannot be listed comes again, with the error.
    """
    waiting = [(b"", top, [os.stat(top), *filter(None, [avoids])])]
    while waiting:
        prefix, folder, above = waiting.pop()
        try:
            with os.scandir(folder) as entries:
                listed = sorted(entries, key=lambda entry: entry.name)
        except OSError as error:
            yield Entry(prefix, folder, error)
            continue
        for entry in (entry for entry in listed if not skips(entry)):
            name, is_link = prefix + entry.name, entry.is_symlink()
            try:
                status = entry.stat(follow_symlinks=follows_links)
            except OSError as error:
                yield Entry(name, entry.path, error, is_link)
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            is_loop = is_folder and any(os.path.samestat(status, other) for other in above)
            yield Entry(name, entry.path, status, is_link, is_loop)
            if is_folder and not is_loop:
                waiting.append((name + b"/", entry.path, [*above, status]))
