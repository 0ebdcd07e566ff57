"""Token pairs in a folder with versions: which files are pairs, and writing one without some rows.

A version records X.bin as the shard, and X.idx and X.keys as plain files.
"""

import os
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, BinaryIO

from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards import token_pair
from ultar_dataloader.util.wording import listed
from ultar_dataloader.versions.folder import Advance, Folder

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_BATCH_TOKENS = 1 << 21


def has_idx(folder: Folder, name: str) -> bool:
    """Whether an .idx of Megatron lies beside a .bin."""
    magic = token_pair.IDX_MAGIC
    try:
        start = (folder.root / token_pair.companions(name)[0]).read_range(0, len(magic))
    except (FileNotFoundError, IsADirectoryError):
        return False
    return bytes(start) == magic


def refuse_beside_archives(folder: Folder, pairs: list[str], archives: list[str]) -> None:
    """The pairs would become plain files, and lose their deletions."""
    if pairs and archives:
        raise VersionError(
            f"{folder.label!r}: its shards are token pairs, such as {pairs[0]!r}, which a folder "
            f"with {listed(archives)} no longer gives; move those to another folder"
        )


def write_without(
    folder: Folder,
    name: str,
    rows: Collection[int],
    keys: list[bytes],
    *,
    targets: tuple[BinaryIO, BinaryIO, BinaryIO],
    advance: Advance,
) -> None:
    """Write the new .bin, .idx and .keys. `keys` are those of all present rows."""
    import numpy as np

    idx, fields, note = _read_companions(folder, name)
    is_kept = np.ones(len(keys), bool)
    is_kept[list(rows)] = False
    lengths, starts = idx.sequence_lengths, idx.document_starts
    token_starts = np.append(0, lengths.cumsum(dtype="i8"))[starts]
    with (folder.root / name).open() as source, token_pair.PairWriter(*targets, fields) as writer:
        for first, stop in _batches(token_starts):
            kept, counts = is_kept[first:stop], np.diff(starts[first : stop + 1])
            tokens = kept.repeat(np.diff(token_starts[first : stop + 1]))
            values, field_offset = {}, 0
            for field, dtype in fields.items():
                item_bytes = np.dtype(dtype).itemsize
                source.seek(field_offset + int(token_starts[first]) * item_bytes)
                block = source.read(len(tokens) * item_bytes)
                values[field] = np.frombuffer(block, dtype)[tokens]
                field_offset += int(token_starts[-1]) * item_bytes
                advance(len(block))
            sequences = np.arange(starts[first], starts[stop])[kept.repeat(counts)]
            writer.add(
                [keys[row] for row in np.flatnonzero(kept) + first],
                values,
                lengths[sequences],
                sequence_counts=counts[kept],
                modes=None if idx.modes is None else idx.modes[sequences],
            )
        # By its note, `tokenize` knows the pair as done, and does not write the rows again.
        writer.finish(note)


def _read_companions(folder: Folder, name: str) -> tuple[token_pair.Idx, dict[str, str], str]:
    """The .idx, the fields' dtypes, and the note."""
    idx_file, keys_file = (folder.root / x for x in token_pair.companions(name))
    try:
        idx = token_pair.read_idx(idx_file.read())
        if not keys_file.exists():
            return idx, {"tok": idx.dtype}, ""
        head = token_pair.read_head(keys_file.read())
    except ValueError as error:
        raise VersionError(
            f"{os.fsdecode(folder.path(name))!r}: its .idx or .keys is damaged: {error}; restore it"
        ) from None
    return idx, head.fields, head.note


def _batches(token_starts: "NDArray[np.int64]") -> Iterator[tuple[int, int]]:
    """Ranges of documents."""
    first, count = 0, len(token_starts) - 1
    while first < count:
        stop = min(count, int(token_starts.searchsorted(token_starts[first] + _BATCH_TOKENS)))
        yield first, stop
        first = stop
