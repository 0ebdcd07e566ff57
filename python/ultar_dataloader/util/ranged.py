"""`RangedFile`: a seekable file over anything that can give a range of its bytes."""

import errno
import io
import os
from collections.abc import Callable
from typing import Any


class RangedFile(io.RawIOBase):
    """`read` takes an offset and a size. It may give fewer bytes, but none only at the end."""

    def __init__(
        self,
        size: int,
        read: Callable[[int, int], Any],
        expect: Callable[[int, int], object] = lambda offset, size: None,
    ) -> None:
        self._expect = expect
        self._size = size
        self._read_range = read
        self._offset = 0
        self.failures: dict[int, Exception] = {}
        """By offset, until a read there succeeds. Some libraries take one for the file's end."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (offset := offset + (0, self._offset, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "a file has no place before its start")
        self._offset = offset
        return offset

    def expect(self, offset: int, size: int) -> None:
        """Say that a range is about to be read in pieces."""
        if (size := min(size, self._size - offset)) > 0:
            self._expect(offset, size)

    def _read(self, offset: int, size: int) -> Any:
        self.failures.pop(offset, None)
        try:
            return self._read_range(offset, size)
        except Exception as error:
            self.failures[offset] = error
            raise

    def readall(self) -> bytes:
        pieces = []
        while (left := self._size - self._offset) > 0 and (data := self._read(self._offset, left)):
            pieces.append(data)
            self._offset += len(data)
        return b"".join(pieces)

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._offset, min(len(buffer), max(0, self._size - self._offset)))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
