"""Token pairs: Megatron's X.bin and X.idx, and our X.keys beside them. See docs/formats.md."""

import re
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, AnyStr, NamedTuple, Self

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

DTYPE_CODES = {
    "uint8": 1,
    "int8": 2,
    "int16": 3,
    "int32": 4,
    "int64": 5,
    "float64": 6,
    "float32": 7,
    "uint16": 8,
}
"""The dtypes that an .idx can name, and so that a pair's first field can have."""

KEY_BYTES_MAX = 16 << 10

SEQUENCE_LENGTH_MAX = 2**31 - 1

IDX_MAGIC = b"MMIDIDX\0\0"
_IDX_HEAD = struct.Struct("<9sQBQQ")
_KEYS_HEAD = re.compile(rb"ultar-keys 1\nidx ([0-9a-f]{8})\nbin ([0-9a-f]{8})\n((?:.+\n)*)\n")
_BLOCK_BYTES = 1 << 20


def is_pair(path: bytes | str) -> bool:
    return path.endswith(b".bin") if isinstance(path, bytes) else path.endswith(".bin")


def companions(path: AnyStr) -> tuple[AnyStr, AnyStr]:
    """The paths of X.idx and X.keys, for that of X.bin."""
    if isinstance(path, bytes):
        return path[:-4] + b".idx", path[:-4] + b".keys"
    return path[:-4] + ".idx", path[:-4] + ".keys"


class Idx(NamedTuple):
    dtype: str
    sequence_lengths: "NDArray[Any]"
    """In tokens."""
    sequence_offsets: "NDArray[Any]"
    """In bytes, from the start of X.bin."""
    document_starts: "NDArray[Any]"
    """The number of each document's first sequence, and then the count of sequences."""
    modes: "NDArray[Any] | None"
    """A multimodal pair has one for each sequence."""


def read_idx(content: bytes) -> Idx:
    """It raises `ValueError` with the cause. Only the indexer checks the numbers themselves."""
    import numpy as np

    if len(content) < _IDX_HEAD.size or not content.startswith(IDX_MAGIC):
        raise ValueError("it is no .idx file of Megatron")
    _, version, code, count, start_count = _IDX_HEAD.unpack_from(content)
    dtype = next((name for name, x in DTYPE_CODES.items() if x == code), None)
    if version != 1 or dtype is None:
        raise ValueError(f"its version {version} or its dtype code {code} is unknown")
    first = _IDX_HEAD.size
    end = first + 12 * count + 8 * start_count
    if len(content) not in (end, end + count):
        raise ValueError(f"it has {len(content)} bytes, but its header calls for {end}")
    return Idx(
        dtype,
        np.frombuffer(content, "<i4", count, first),
        np.frombuffer(content, "<i8", count, first + 4 * count),
        np.frombuffer(content, "<i8", start_count, first + 12 * count),
        np.frombuffer(content, "i1", count, end) if len(content) > end else None,
    )


class KeysHead(NamedTuple):
    idx_checksum: int
    bin_checksum: int
    fields: dict[str, str]
    """The dtype of each, in the order of X.bin."""
    note: str
    size: int
    """In bytes. The keys follow."""


def read_head(content: bytes) -> KeysHead:
    """Of X.keys, or of its start. It raises `ValueError` with the cause."""
    if not (found := _KEYS_HEAD.match(content)):
        raise ValueError("it does not start as a .keys file does")
    lines = [line.partition(" ") for line in found[3].decode().split("\n")]
    fields = dict(rest.partition(" ")[::2] for word, _, rest in lines if word == "field")
    note = next((rest for word, _, rest in lines if word == "note"), "")
    return KeysHead(int(found[1], 16), int(found[2], 16), fields, note, found.end())


class PairWriter:
    """Writes a pair into open files, which stay the caller's. Use it in a `with` block.

    Without `keys_file`, there is one field, and the keys are ignored. The caller has checked that
    keys and numbers fit.
    """

    def __init__(
        self,
        bin_file: IO[bytes],
        idx_file: IO[bytes],
        keys_file: IO[bytes] | None,
        fields: "Mapping[str, DTypeLike]",
    ) -> None:
        import numpy as np

        self._bin, self._idx, self._keys = bin_file, idx_file, keys_file
        self._dtypes = {name: np.dtype(x).newbyteorder("<") for name, x in fields.items()}
        self._first, *further = self._dtypes
        assert self._dtypes[self._first].name in DTYPE_CODES
        assert keys_file is not None or not further
        import tempfile  # It is slow to import, and readers do not need it.

        self._spools = {name: tempfile.TemporaryFile() for name in further}  # noqa: SIM115
        self._key_lines = bytearray()
        self._lengths, self._counts, self._modes = bytearray(), bytearray(), bytearray()
        self._bin_checksum = 0
        self.document_count = self.token_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def add(
        self,
        keys: Sequence[bytes] | Sequence[str] | None,
        values: "Mapping[str, NDArray[Any]]",
        lengths: "ArrayLike",
        *,
        sequence_counts: "ArrayLike | None" = None,
        modes: "ArrayLike | None" = None,
    ) -> None:
        """Add documents. `values` has each field's items for all of them, end to end.

        `lengths` are those of the sequences, in tokens. A document is one sequence, unless
        `sequence_counts` says how many each has. `modes` are for all calls or none.
        """
        import numpy as np

        lengths = np.asarray(lengths, "i8")
        counts = np.ones(len(lengths)) if sequence_counts is None else np.asarray(sequence_counts)
        token_count = int(lengths.sum())
        assert counts.sum() == len(lengths)
        assert lengths.max(initial=0) <= SEQUENCE_LENGTH_MAX
        if self._keys is not None:
            assert keys is not None
            lines: Sequence[Any] = keys
            is_text = len(lines) and isinstance(lines[0], str)
            text = "\n".join([*lines, ""]).encode() if is_text else b"\n".join([*lines, b""])
            assert text.count(b"\n") == len(counts)
            self._key_lines += text
        for name, dtype in self._dtypes.items():
            items = np.ascontiguousarray(values[name], dtype)
            assert items.shape == (token_count,)
            (self._spools[name].write if name in self._spools else self._write_bin)(items.data)
        self._lengths += lengths.astype("<i4").tobytes()
        self._counts += counts.astype("<i8").tobytes()
        self._modes += b"" if modes is None else np.asarray(modes, "i1").tobytes()
        self.document_count += len(counts)
        self.token_count += token_count

    def finish(self, note: str = "") -> None:
        """Complete and flush the three files. The note is one line."""
        assert "\n" not in note
        for spool in self._spools.values():
            spool.seek(0)
            while block := spool.read(_BLOCK_BYTES):
                self._write_bin(block)
        self._close()
        self._bin.flush()
        self._idx.write(idx := self._idx_content())
        self._idx.flush()
        if self._keys is None:
            return
        lines = ["ultar-keys 1", f"idx {zlib.crc32(idx):08x}", f"bin {self._bin_checksum:08x}"]
        lines += [f"field {name} {dtype.name}" for name, dtype in self._dtypes.items()]
        lines += [f"note {note}"] if note else []
        self._keys.write("\n".join([*lines, "", ""]).encode())
        self._keys.write(self._key_lines)
        self._keys.flush()

    def _idx_content(self) -> bytes:
        import numpy as np

        dtype, lengths = self._dtypes[self._first], np.frombuffer(self._lengths, "<i4")
        assert len(self._modes) in (0, len(lengths))
        offsets = (lengths.cumsum(dtype="i8") - lengths) * dtype.itemsize
        starts = np.append(0, np.frombuffer(self._counts, "<i8").cumsum())
        head = _IDX_HEAD.pack(IDX_MAGIC, 1, DTYPE_CODES[dtype.name], len(lengths), len(starts))
        numbers = [x.astype("<i8").tobytes() for x in (offsets, starts)]
        return b"".join([head, self._lengths, *numbers, self._modes])

    def _write_bin(self, content: bytes | memoryview) -> None:
        self._bin.write(content)
        self._bin_checksum = zlib.crc32(content, self._bin_checksum)

    def _close(self) -> None:
        for spool in self._spools.values():
            spool.close()
