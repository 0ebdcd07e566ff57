"""A table's file as lines of text: decompressed, and in one encoding from start to end."""

import codecs
import contextlib
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from ultar_dataloader.tables.formats import read_head
from ultar_dataloader.tables.request import TableRequest
from ultar_dataloader.util import zstd
from ultar_dataloader.util.text import encoding_of

CHUNK_CHARS = 1 << 20

_MARKED = ("utf-8-sig", "utf-16", "utf-32")


class Text:
    """Each iteration gives the lines from the first, with their ends, and ends any other.

    A byte-order mark overrules the given encoding.
    """

    def __init__(self, source: BinaryIO, request: TableRequest, *, encoding: str | None) -> None:
        self._source = source
        self._request = request
        self._given = encoding
        self._encoding = ""
        self.char_count = 0
        """Of this iteration, to the end of the chunk in hand."""

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self.chunks())

    def chunks(self) -> Iterator[list[str]]:
        """An iteration that gives many lines at a time."""
        self._encoding = self._encoding or self._choose_encoding()
        self.char_count = 0
        try:
            for lines in self._chunks(self._encoding, "strict"):
                self.char_count += sum(map(len, lines))
                # DOS ends a text file with Ctrl-Z.
                yield [*lines[:-1], lines[-1].removesuffix("\x1a")]
        except UnicodeError:
            every = itertools.chain.from_iterable(self._chunks(self._encoding, "replace"))
            raise self._request.error(
                f"the text is not valid {self._encoding}",
                "save it again as UTF-8, or name its encoding with encoding= or --encoding; that "
                "of Excel in Western Europe and America is cp1252",
                line=next((i for i, line in enumerate(every, 1) if "\ufffd" in line), None),
            ) from None

    def raw_chunks(self) -> Iterator[list[bytes]]:
        """Much faster, as it decodes nothing, and only a line feed ends a line."""
        with self._decompressed() as file:
            while block := file.read(CHUNK_CHARS):
                lines = io.BytesIO(block).readlines()
                if not block.endswith(b"\n"):
                    lines[-1] += file.readline()
                yield lines

    def _chunks(self, encoding: str, errors: str) -> Iterator[list[str]]:
        with self._decompressed() as file:
            text = _Borrowing(file, encoding, errors, newline="")
            yield from iter(lambda: text.readlines(CHUNK_CHARS), [])

    @contextlib.contextmanager
    def _decompressed(self) -> Iterator[Any]:
        # The content decides, since browsers unpack a .gz and keep its name.
        head = read_head(self._source)
        file: Any = self._source
        if head.startswith(b"\x1f\x8b"):
            file = gzip.GzipFile(fileobj=file, mode="rb")
        elif zstd.MAGIC.match(head):
            file = io.BufferedReader(zstd.Reader(file))
        try:
            yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            kind = "zstd" if zstd.MAGIC.match(head) else "gzip"
            cause = f"the {kind} file is cut short or damaged ({error})"
            raise self._request.error(cause, "copy or download it again") from None

    def _choose_encoding(self) -> str:
        head = "".join(next(self._chunks("latin-1", "strict"), [])[:4])[:4].encode("latin-1")
        found, given = encoding_of(head), self._given and codecs.lookup(self._given).name
        # "utf-16" and "utf-32" leave the order of the bytes open.
        if found in _MARKED or (found != "utf-8" and given in (None, "utf-16", "utf-32")):
            return found
        return given or "utf-8"


class _Borrowing(io.TextIOWrapper):
    def close(self) -> None:
        """The file is the caller's."""
