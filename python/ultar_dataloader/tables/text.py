"""A file as text: decompressed, and decoded in one encoding from start to end."""

import codecs
import gzip
import re
import warnings
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from ultar_dataloader.errors import UltarWarning
from ultar_dataloader.tables.formats import read_head
from ultar_dataloader.tables.request import Request

CHUNK_BYTES = 1 << 20

# The mark of UTF-32-LE starts with that of UTF-16-LE, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}

# Tables start with ASCII as a rule, which leaves zero bytes that no narrower encoding has.
_UNMARKED = {
    rb"([^\0]\0\0\0){2}": "utf-32-le",
    rb"(\0\0\0[^\0]){2}": "utf-32-be",
    rb"([^\0]\0){2}": "utf-16-le",
    rb"(\0[^\0]){2}": "utf-16-be",
}


class Text:
    """Gives the text in chunks, none of which is empty or ends in the middle of a CRLF.

    Each iteration starts at the beginning, and ends any other.
    """

    def __init__(self, source: BinaryIO, request: Request, *, encoding: str | None) -> None:
        self._source = source
        self._request = request
        self._given = encoding
        self._chosen: tuple[str, int] | None = None

    def __iter__(self) -> Iterator[str]:
        self._chosen = self._chosen or _choose_encoding(self._source, self._request, self._given)
        yield from _decode(self._source, self._request, *self._chosen)


def _decode(source: BinaryIO, request: Request, encoding: str, mark_bytes: int) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    held = ""
    for data in _read_bytes(source, request):
        try:
            text = held + decoder.decode(data[mark_bytes:], final=not data)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += count_breaks(held + error.object[: error.start].decode(encoding, "replace"))
            raise request.error(
                f"the text is not valid {encoding}; if the file is whole and in one encoding, "
                "name that with encoding=, and otherwise save it again as UTF-8",
                at=f"line {line}",
            ) from None
        mark_bytes = 0
        text, held = (text[:-1], "\r") if data and text.endswith("\r") else (text, "")
        line += count_breaks(text)
        if text:
            yield text


def count_breaks(text: str) -> int:
    if "\r" not in text:
        return text.count("\n")
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def _read_bytes(source: BinaryIO, request: Request) -> Iterator[bytes]:
    """Yield full chunks from the start of the file, then the rest, and lastly an empty one."""
    # The content decides, since browsers unpack a .gz and keep its name.
    is_gzip = read_head(source).startswith(b"\x1f\x8b")
    file = gzip.GzipFile(fileobj=source, mode="rb") if is_gzip else source
    try:
        while True:
            data = b""
            while len(data) < CHUNK_BYTES and (more := file.read(CHUNK_BYTES - len(data))):
                data += more
            yield data
            if not data:
                return
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise request.error(
            f"the gzip file is cut short or damaged ({error}); copy or download it again"
        ) from None


def _choose_encoding(source: BinaryIO, request: Request, given: str | None) -> tuple[str, int]:
    """Return the encoding and the length of its mark. A mark overrules the caller."""
    chunks = _read_bytes(source, request)
    data = next(chunks)
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding, len(mark)
    # These two names leave the order of the bytes open.
    if given is None or codecs.lookup(given).name in ("utf-16", "utf-32"):
        for pattern, encoding in _UNMARKED.items():
            if re.match(pattern, data):
                return encoding, 0
    if given is not None:
        return given, 0

    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    valid_count = invalid_count = 0
    while data:
        text = decoder.decode(data)
        valid_count += len(text) - len(text.encode("ascii", "ignore"))
        invalid_count += len(data) - len(text.encode())
        data = next(chunks)
    # Other encodings form valid UTF-8 only by rare accident. A file that mostly does is damaged
    # UTF-8, which must fail at the damage rather than have all its other letters garbled.
    if invalid_count <= valid_count:
        return "utf-8", 0
    warnings.warn(
        f"{request.title}: the text is not UTF-8, so it is read as Windows-1252; "
        "pass encoding='cp1252' to confirm that, or name the right encoding",
        UltarWarning,
        stacklevel=2,
    )
    return "cp1252", 0
