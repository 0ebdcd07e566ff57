"""`RangedFile`: a seekable file over anything that can give a range of its bytes."""

import io
import os
from collections.abc import Callable
from typing import Any


class RangedFile(io.RawIOBase):
    """`read` takes an offset and a size. It gives fewer bytes only at the end."""

    def __init__(self, size: int, read: Callable[[int, int], Any]) -> None:
        self._size = size
        self._read = read
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._offset, min(len(buffer), max(0, self._size - self._offset)))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
