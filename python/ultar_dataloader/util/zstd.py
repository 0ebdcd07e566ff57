"""Reads a zstd file. The library's own reader takes a frame that is cut short for a whole one."""

import io
import re
from typing import IO, Any

MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")

_INPUT_BYTES = 4096
"""So much unpacks to at most 128 MiB."""


class Reader(io.RawIOBase):
    """It raises `EOFError` if the file is cut short or damaged."""

    def __init__(self, file: IO[bytes]) -> None:
        import zstandard

        self._file = file
        # `zstd --long=31` needs the largest window.
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=2**31)
        self._frame = self._decompressor.decompressobj()
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        import zstandard

        while not self._ready:
            has_ended = self._frame.eof
            data = (has_ended and self._frame.unused_data) or self._file.read(_INPUT_BYTES)
            if not data and has_ended:
                return 0
            if not data:
                raise EOFError("it is cut short")
            if has_ended:
                self._frame = self._decompressor.decompressobj()
            try:
                self._ready = memoryview(self._frame.decompress(data))
            except zstandard.ZstdError as error:
                raise EOFError(str(error)) from None
        count = min(len(buffer), len(self._ready))
        buffer[:count], self._ready = self._ready[:count], self._ready[count:]
        return count
