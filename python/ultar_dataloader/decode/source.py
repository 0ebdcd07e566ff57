"""`Source`: a payload's bytes by range, whether it is in memory or a file."""

import contextlib
import io
import os
from collections.abc import Generator, Iterator
from types import SimpleNamespace
from typing import IO, Any

from ultar_dataloader.util.ranged import RangedFile


class Source:
    """A file is read from its start, wherever it stands."""

    def __init__(self, payload: Any) -> None:
        is_held = isinstance(payload, bytes | bytearray | memoryview)
        self.data: Any = payload if is_held else None
        """The payload, if it is in memory."""
        self._file: Any = None if is_held else payload
        self.size: int = len(payload) if is_held else payload.seek(0, os.SEEK_END)

    def read(self, offset: int, count: int) -> bytes:
        is_all = type(self.data) is bytes and not offset and count >= self.size == len(self.data)
        return bytes(self.data if is_all else self.view(offset, count))

    def view(self, offset: int, count: int) -> Any:
        """The same without a copy. It is shorter at the payload's end."""
        if self.data is not None:
            return memoryview(self.data)[offset : offset + count]
        self._file.seek(min(offset, self.size))
        return self._file.read(max(0, min(count, self.size - offset)))

    def expect(self, offset: int, count: int) -> None:
        """Say that this range is about to be read in pieces, so that one request can fetch it."""
        if isinstance(raw := getattr(self._file, "raw", None), RangedFile):
            raw.expect(offset, count)

    def file(self) -> IO[bytes]:
        """At its start."""
        file: IO[bytes] = self._file if self.data is None else io.BytesIO(self.data)
        file.seek(0)
        return file

    @contextlib.contextmanager
    def guarded_file(self) -> Iterator[Any]:
        """The same, but it ends where a read fails, and the failure is raised afterwards.

        FFmpeg would read again after one, and PyAV drops a `KeyboardInterrupt`.
        """
        file = self.file()
        if self.data is not None:
            yield file
            return
        failures: list[BaseException] = []
        next(reads := _reads(file, failures))
        others = {x: getattr(file, x) for x in ("seek", "seekable", "tell")}
        try:
            yield SimpleNamespace(read=reads.send, **others)
        except Exception:
            if not failures:
                raise
        if failures:
            raise failures[0]


def _reads(file: IO[bytes], failures: list[BaseException]) -> Generator[bytes, int, None]:
    """A signal that came while FFmpeg worked would be raised before a function's `try`."""
    data = b""
    try:
        while True:
            data = file.read((yield data))
    except GeneratorExit:
        return
    except BaseException as error:
        failures.append(error)
    while True:
        yield b""
