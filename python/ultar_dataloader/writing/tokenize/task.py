"""Tokenizes one source, in any process. Threads read and write while `encode` is at work."""

import bisect
import collections
import contextlib
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.token_pair import KEY_BYTES_MAX, PairWriter
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.util.wording import listed
from ultar_dataloader.writing.tokenize import encodings
from ultar_dataloader.writing.tokenize.documents import Documents
from ultar_dataloader.writing.tokenize.sources import Advance, Source
from ultar_dataloader.writing.tokenize.token_folder import Receipt, TokenFolder, Written

_BATCH_BYTES_MAX = 8 << 20
"""A tokenizer's results can take thirty times the room of their texts."""

_READ_AHEAD_COUNT = 4

_chain = itertools.chain.from_iterable


class _Batch(NamedTuple):
    parts: list[Documents]
    texts: list[str]
    ends: Written | None
    """Set if it is the last of a shard. Only such a batch can be empty."""

    def place(self, i: int) -> str:
        for part in self.parts:
            if i < len(part.keys):
                break
            i -= len(part.keys)
        return part.place(i)


def run(
    source: Source,
    folder: TokenFolder,
    encode: encodings.Encode,
    batch_size: int,
    advance: Advance = int,
) -> int:
    """Return the source's size."""
    with folder.explaining():
        receipt = folder.receipt(source.name)
    settings = folder.settings
    reader = _Reader(source.read(settings.column, settings.key, advance))
    batches = reader.batches(source, folder, list(receipt.shards), batch_size)
    with (
        contextlib.closing(_Writer(folder, source.name, receipt)) as writer,
        Threads(1) as reading,
        Threads(1) as writing,
    ):
        ahead = collections.deque(
            reading.submit(next, batches, None) for _ in range(_READ_AHEAD_COUNT)
        )
        pending = writing.submit(lambda: None)
        while batch := ahead.popleft().result():
            ahead.append(reading.submit(next, batches, None))
            fields = _encoded(encode, batch) if batch.parts else {}
            pending.result()
            pending = writing.submit(writer.add, batch, fields)
        pending.result()
    with folder.explaining():
        folder.remove_uncounted(source.name, receipt)
        receipt.stamp = source.stamp
        folder.save(source.name, receipt)
    return source.size


def _encoded(encode: encodings.Encode, batch: _Batch) -> dict[str, list[Any]]:
    # The function may change the list.
    count = len(batch.texts)
    try:
        return encodings.fields_of(encode(batch.texts), count, batch.place)
    except Exception as error:
        error.add_note(f"It was the batch from {batch.place(0)}. The finished shards are kept.")
        raise


class _Reader:
    """Cuts documents into shards and batches."""

    def __init__(self, pieces: Iterator[Documents]) -> None:
        self._pieces = pieces
        self._piece = Documents([], [], (), "")
        self._offsets, self._start = [0], 0

    def batches(
        self, source: Source, folder: TokenFolder, done: list[Written], batch_size: int
    ) -> Iterator[_Batch]:
        for written in done:
            digest = _Digest()
            while parts := self._take(written.document_count - digest.count, _BATCH_BYTES_MAX):
                digest.update(parts)
            if digest.written() != written:
                raise PackError(
                    f"{source.label} has changed since {folder} was written from it; restore it, "
                    "or choose a new folder"
                )
        digest, shard_size = _Digest(), folder.settings.shard_size
        while parts := self._take(batch_size, min(shard_size - digest.size, _BATCH_BYTES_MAX)):
            digest.update(parts)
            texts = [*_chain(map(_checked_texts, parts))]
            ends = digest.written() if digest.size >= shard_size else None
            yield _Batch(parts, texts, ends)
            digest = _Digest() if ends else digest
        if digest.count:
            yield _Batch([], [], digest.written())

    def _take(self, count: int, size: int) -> list[Documents]:
        """The next documents, until there are so many, or their texts have that size."""
        parts = []
        while count > 0 and size > 0:
            if self._start == len(self._piece.keys):
                if (piece := next(self._pieces, None)) is None:
                    break
                self._piece, self._start = piece, 0
                self._offsets = [0, *itertools.accumulate(map(len, piece.texts))]
            start, offsets = self._start, self._offsets
            enough = bisect.bisect_left(offsets, offsets[start] + size)
            self._start = stop = min(start + count, enough, len(offsets) - 1)
            parts.append(self._piece.cut(start, stop))
            count, size = count - (stop - start), size - (offsets[stop] - offsets[start])
        return parts


class _Digest:
    """Of a shard's keys and texts, however they are cut into batches."""

    def __init__(self) -> None:
        self._keys, self._texts = hashlib.sha256(), hashlib.sha256()
        self.count = self.size = 0

    def update(self, parts: list[Documents]) -> None:
        for part in parts:
            # No text has this byte, which is not UTF-8.
            texts = b"\xff".join([*part.texts, b""])
            self._texts.update(texts)
            self._keys.update(b"\n".join([*part.keys, b""]))
            self.count += len(part.keys)
            self.size += len(texts) - len(part.keys)

    def written(self) -> Written:
        return Written(self.count, self._keys.hexdigest()[:16] + self._texts.hexdigest()[:16])


def _checked_texts(part: Documents) -> list[str]:
    joined = b"".join(part.keys)
    if b"\n" in joined or 0 in joined or max(map(len, part.keys)) > KEY_BYTES_MAX:
        for i, key in enumerate(part.keys):
            if b"\n" in key or 0 in key or len(key) > KEY_BYTES_MAX:
                raise PackError(
                    f"{part.place(i)}: a key cannot have a newline or a zero byte, or be longer "
                    "than 16 KiB; change it, or choose another column with key="
                )
    try:
        return [*map(bytes.decode, part.texts)]
    except UnicodeDecodeError as error:
        place = part.place(part.texts.index(error.object))
        raise PackError(f"{place}: the text is not UTF-8; mend it, or check column=") from None


class _Writer:
    def __init__(self, folder: TokenFolder, name: str, receipt: Receipt) -> None:
        self._folder, self._name, self._receipt = folder, name, receipt
        self._files = contextlib.ExitStack()
        self._drafts: list[BinaryIO] = []
        self._pair: PairWriter | None = None

    def add(self, batch: _Batch, fields: dict[str, list[Any]]) -> None:
        with self._folder.explaining():
            if batch.parts:
                self._append(batch, fields)
            if batch.ends:
                assert self._pair
                self._pair.finish()
                self._folder.publish(self._drafts, self._name, self._receipt)
                self._receipt.shards.append(batch.ends)
                self._folder.save(self._name, self._receipt)
                self.close()

    def close(self) -> None:
        self._pair = None
        self._files.close()

    def _append(self, batch: _Batch, fields: dict[str, list[Any]]) -> None:
        receipt = self._receipt
        if not (self._pair or receipt.shards):
            receipt.fields = encodings.dtypes_for(list(fields), self._folder.settings.dtype)
        if fields.keys() != receipt.fields.keys():
            raise PackError(
                f"{batch.place(0)}: encode gave the fields {listed(map(str, fields))}, but before "
                f"it gave {listed(receipt.fields)}; give the same for all texts"
            )
        values, lengths = encodings.flattened(fields, receipt.fields, batch.place)
        if not self._pair:
            self._drafts = bin_file, idx, keys = self._files.enter_context(self._folder.drafts())
            self._pair = self._files.enter_context(PairWriter(bin_file, idx, keys, receipt.fields))
        self._pair.add([*_chain(part.keys for part in batch.parts)], values, lengths)
