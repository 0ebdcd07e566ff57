"""`ShardWriter`: WebDataset's samples in, indexed shards out."""

import os
import re
from collections.abc import Mapping
from typing import Any, Self, Unpack

from ultar_dataloader.errors import PackError
from ultar_dataloader.storage.settings import RemoteArguments
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import PathLike
from ultar_dataloader.writing import names
from ultar_dataloader.writing.members import members_of, refusal
from ultar_dataloader.writing.series import Series

_PATTERN = re.compile(r"[^%]*%(0[1-9][0-9]?)?d[^%]*\.tar")


class ShardWriter:
    """Writes samples into `folder/shard-000000.tar` and on, after any shards that are there.

    Each shard appears when it is full, whole and indexed. Leaving the `with` block finishes the
    last one; after an exception, that one is dropped. A writer belongs to one thread.

    Args:
        folder: A folder, which is created if need be, or its URL. Or a pattern for the shards'
            paths, as webdataset takes it: `"out/train-%06d.tar"`.
        shard_size: In bytes, or such as `"500MB"`. Only a shard of one sample can be larger.
        remote: For a URL, as for `Dataset`.
    """

    def __init__(
        self, folder: PathLike, shard_size: int | str = "1GB", **remote: Unpack[RemoteArguments]
    ) -> None:
        parent, name = os.path.split(os.fsdecode(folder))
        if _PATTERN.fullmatch(name):
            self._series = Series(parent or ".", shard_size, Storage(**remote), pattern=name)
        else:
            self._series = Series(folder, shard_size, Storage(**remote))
        self._is_closed = False

    @property
    def shards(self) -> list[str]:
        """The paths of the shards that it has finished."""
        return list(self._series.paths)

    def write(self, sample: Mapping[str, Any]) -> None:
        """Add a sample: `__key__`, and its fields.

        Bytes are written as they are, text as UTF-8, numbers, lists and dicts as JSON, and arrays
        in numpy's `.npy` format. A field that is `None` is left out.

        A sample that would not read back raises `SampleError`, and the writer can go on.
        """
        if self._is_closed:
            raise PackError(f"the writer of {str(self._series.folder)!r} is closed; make a new one")
        key, members = members_of(sample)
        if key in self._series.keys:
            raise refusal(sample, "the shard has that key already; give each sample its own")
        if names.leads_outside(members[0][0]):
            raise refusal(sample, "tar refuses names with '..'; take that out of the key")
        try:
            self._series.add(key, members)
        except BaseException:
            # The unfinished shard may be lost, and going on would hide the gap.
            self._abandon()
            raise

    def flush(self) -> None:
        """Finish the shard in hand, so that all that was written is stored and indexed."""
        try:
            self._series.finish_shard()
        except BaseException:
            self._abandon()
            raise

    def close(self) -> None:
        """Finish the last shard, and write the folder's manifest."""
        if not self._is_closed:
            self._is_closed = True
            self._series.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon()

    def _abandon(self) -> None:
        self._is_closed = True
        self._series.discard()
