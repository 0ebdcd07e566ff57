"""What kind of table something is, by its name, its type or its first bytes."""

import re
import sys
from typing import BinaryIO, Literal

Format = Literal["csv", "tsv", "json", "parquet", "arrow"]

_TEXT: dict[str, Format] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
}
SUFFIXES: dict[str, Format] = {
    **_TEXT,
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    **{suffix + end: kind for suffix, kind in _TEXT.items() for end in (".gz", ".zst", ".zstd")},
}

_SIGNATURES: list[tuple[bytes, Format | None, str, str]] = [
    (rb"PK\x03\x04", None, "a zip archive or an .xlsx workbook", "unpack it, or save it as CSV"),
    (rb"\xd0\xcf\x11\xe0\xa1\xb1", None, "an .xls workbook", "save it as CSV"),
    (rb"version https://git-lfs", None, "a Git LFS pointer", "fetch the table with `git lfs pull`"),
    (rb"(?i)\s*<(!doctype html|html)", None, "a web page", "download the raw file"),
    (rb"\xfd7zXZ\x00", None, "compressed with xz", "decompress it"),
    (rb"BZh[1-9]1AY&SY", None, "compressed with bzip2", "decompress it"),
    (rb"FEA1\x00", None, "in version 1 of Feather", "write it again in version 2"),
    (rb"PAR1[\x00\x15]", "parquet", "Parquet", "give it a name that ends in .parquet"),
    (rb"ARROW1\x00|\xff{4}", "arrow", "Arrow", "give it a name that ends in .arrow"),
]

_HEAD_BYTES = 64


def format_of(path: str) -> Format | None:
    """Return the format that the suffix of a path or URL stands for."""
    if re.match(r"https?://", path, re.IGNORECASE):
        path = re.split(r"[?#]", path)[0]
    path = path.lower()
    return next((kind for suffix, kind in SUFFIXES.items() if path.endswith(suffix)), None)


def is_table_name(path: str) -> bool:
    """Tell whether a path or URL has the suffix of a table, in any case."""
    return format_of(path) is not None


def is_in_memory(obj: object) -> bool:
    """Tell whether `obj` is a data frame or an Arrow table, without importing their packages."""
    return hasattr(type(obj), "__arrow_c_stream__") or is_pandas_frame(obj)


def is_pandas_frame(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def read_head(source: BinaryIO) -> bytes:
    """Return enough of a file's start to know it by, and rewind the file."""
    source.seek(0)
    head = source.read(_HEAD_BYTES)
    source.seek(0)
    return head


def impostor(head: bytes, expected: Format) -> tuple[str, str] | None:
    """Say what a file is and what to do about it, if it is evidently not what its name says."""
    for pattern, kind, description, remedy in _SIGNATURES:
        if kind != expected and re.match(pattern, head):
            return description, remedy
    return None
