"""The operations that FUSE asks of a mounted dataset."""

import contextlib
import errno
import itertools
import os
import signal
import stat
import threading
import time
from collections.abc import Iterator
from concurrent.futures import wait
from queue import SimpleQueue
from typing import IO, Any

from ultar_dataloader.errors import UltarError
from ultar_dataloader.storage.storage import cancel_all_requests
from ultar_dataloader.util.extras import imported
from ultar_dataloader.util.log import tell
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.util.wording import printable
from ultar_dataloader.viewer.mount.tree import Leaf, Tree
from ultar_dataloader.views.member_files import MemberFiles
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import View

_KEPT_SECONDS = 24 * 3600
"""A dataset that is open never changes, so the kernel may keep names and sizes. It must not keep
payloads from one opening to the next: a checksum is taken from the reads that arrive here."""


def mount(view: View, folder: str) -> None:
    """Until a signal asks it to end, or until it is unmounted.

    libfuse would take the signal itself, and then wait for the reads that a server is holding.
    """
    system, folder = _FileSystem(view), os.path.abspath(folder)  # libfuse changes the working one.
    news: SimpleQueue[None] = SimpleQueue()
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                previous = signal.signal(number, lambda *_: news.put(None))
                stack.callback(signal.signal, number, previous)
        served = stack.enter_context(Threads(1)).submit(_serve, system, folder)
        served.add_done_callback(lambda _: news.put(None))
        news.get()
        system.is_ending = True
        cancel_all_requests()
        while not served.done():
            # Only an operation can end libfuse's loop.
            os.path.exists(os.path.join(folder, os.urandom(8).hex()))
            wait([served], 0.05)
    served.result()


def _serve(system: "_FileSystem", folder: str) -> None:
    timeouts = dict.fromkeys(("attr_timeout", "entry_timeout", "negative_timeout"), _KEPT_SECONDS)
    imported("mfusepy", extra="mount").FUSE(
        system,
        folder,
        foreground=True,
        # Threads pay only while one waits for a server.
        nothreads=not system.is_remote,
        encoding="utf-8",
        errors="surrogateescape",
        fsname="ultar",
        ro=True,
        **timeouts,
    )


class _FileSystem:
    """The binding calls the operations that it finds here. An `OSError` gives its errno."""

    use_ns = True
    is_ending = False

    def __init__(self, view: View) -> None:
        reader = RowReader([view])
        self.is_remote = reader.is_remote
        self._tree, self._members = Tree(view), MemberFiles(reader, view)
        self._open: dict[int, tuple[IO[bytes], threading.Lock]] = {}
        self._handles = itertools.count(1)
        self._common = dict.fromkeys(("st_atime", "st_ctime", "st_mtime"), time.time_ns())
        self._common |= {"st_uid": os.getuid(), "st_gid": os.getgid(), "st_nlink": 1}

    def getattr(self, path: str, fh: int | None = None) -> dict[str, int]:
        return self._status(self._find(path))

    def readdir(self, path: str, fh: int) -> Iterator[tuple[str, dict[str, int], int]]:
        with _as_eio(path):
            entries = self._tree.entries(self._find(path))
        for name, entry in [(b".", None), (b"..", None), *entries.items()]:
            yield name.decode(errors="surrogateescape"), self._status(entry), 0

    def open(self, path: str, flags: int) -> int:
        found = self._find(path)
        with _as_eio(path):
            file = self._members.open_listed(*found)
        self._open[handle := next(self._handles)] = file, threading.Lock()
        return handle

    def read(self, path: str, size: int, offset: int, fh: int) -> bytes:
        file, lock = self._open[fh]
        with _as_eio(path), lock:
            file.seek(offset)
            return file.read(size)

    def release(self, path: str, fh: int) -> int:
        del self._open[fh]
        return 0

    def _find(self, path: str) -> Any:
        if self.is_ending:
            imported("mfusepy", extra="mount").fuse_exit()
            raise OSError(errno.ENOTCONN, "it is being unmounted")
        with _as_eio(path):
            found = self._tree.find(path.encode(errors="surrogateescape"))
        if found is None:
            raise OSError(errno.ENOENT, "no such sample")
        return found

    def _status(self, entry: object) -> dict[str, int]:
        if not isinstance(entry, Leaf):
            return self._common | {"st_mode": stat.S_IFDIR | 0o555}
        sizes = {"st_size": entry.size, "st_blocks": -(-entry.size // 512)}
        return self._common | sizes | {"st_mode": stat.S_IFREG | 0o444}


@contextlib.contextmanager
def _as_eio(path: str) -> Iterator[None]:
    try:
        yield
    except UltarError as error:
        tell(printable(f"{path!r} cannot be read: {error}"))
        raise OSError(errno.EIO, str(error)) from None
