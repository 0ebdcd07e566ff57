"""`ShardWriter`: WebDataset's samples in, indexed shards out."""

import os
import re
import weakref
from collections.abc import Mapping
from typing import Any, Self, Unpack

from ultar_dataloader.errors import PackError
from ultar_dataloader.storage.settings import RemoteArguments
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import PathLike
from ultar_dataloader.util.wording import listed
from ultar_dataloader.writing import names
from ultar_dataloader.writing.members import members_of, refusal
from ultar_dataloader.writing.series import PATTERN, Series

_PATTERN = re.compile(r"[^%]*%(0[1-9][0-9]?)?d[^%]*\.tar")


class ShardWriter:
    """Writes samples into `folder/shard-000000.tar` and on.

    Each shard appears when it is full, whole and indexed. Leaving the `with` block finishes the
    last one; after an exception, that one is dropped. A writer belongs to one thread.

    Args:
        folder: A folder, which is created if need be, or its URL. Or a pattern for the shards'
            paths, as webdataset takes it: `"out/train-%06d.tar"`.
        shard_size: In bytes, or such as `"500MB"`. Only a shard of one sample can be larger.
        append: Number on after the shards of these names, which are otherwise an error. Several
            such writers can run at once. A shard that is there already is not written twice.
        overwrite: Remove the shards of these names, when the first new one is ready.
        remote: For a URL, as for `Dataset`.
    """

    def __init__(
        self,
        folder: PathLike,
        shard_size: int | str = "1GB",
        *,
        append: bool = False,
        overwrite: bool = False,
        **remote: Unpack[RemoteArguments],
    ) -> None:
        if append and overwrite:
            raise ValueError("give either append=True or overwrite=True")
        parent, name = os.path.split(os.fsdecode(folder))
        place, pattern = (parent or ".", name) if _PATTERN.fullmatch(name) else (folder, PATTERN)
        self._series = series = Series(
            place, shard_size, Storage(**remote), pattern=pattern, is_shared=append
        )
        self._is_closed, self._last_url = False, ""
        if series.earlier and overwrite:
            _refuse_committed(series)
            series.start_over()
        elif series.earlier and not append:
            raise PackError(
                f"{str(series.folder)!r} has {listed(series.earlier, most=3)} already; give "
                "overwrite=True to write them anew, or append=True to add other samples"
            )
        self._finalizer = weakref.finalize(self, _finish_forgotten, series, os.getpid())

    @property
    def shards(self) -> list[str]:
        """The paths of the shards that it has finished."""
        return list(self._series.paths)

    def write(self, sample: Mapping[str, Any]) -> None:
        """Add a sample: `__key__`, and its fields.

        Bytes are written as they are, text as UTF-8, numbers, lists and dicts as JSON, and arrays
        in numpy's `.npy` format. A field such as `npz` or `json.gz` becomes what its name says. One
        that is `None` is left out.

        A sample that would not read back raises `SampleError`, and the writer can go on.
        """
        if self._is_closed:
            raise PackError(f"the writer of {str(self._series.folder)!r} is closed; make a new one")
        key, members = members_of(sample)
        if key in self._series.keys:
            raise refusal(sample, "the shard has that key already; give each sample its own")
        if names.leads_outside(members[0][0]):
            raise refusal(sample, "tar refuses names with '..'; take that out of the key")
        if self._series.doomed and self._is_of_doomed_shard(sample.get("__url__")):
            self._abandon()
            raise PackError(
                f"the sample {sample['__key__']!r} is read from {sample['__url__']!r}, which "
                "overwrite=True would remove; nothing is changed: write into another folder"
            )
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
            self._finalizer.detach()
            self._series.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon()

    def _is_of_doomed_shard(self, url: object) -> bool:
        if not isinstance(url, str) or url == self._last_url:
            return False
        self._last_url, folder = url, self._series.folder
        source = folder.at(os.fsencode(url)).absolute(follow_links=True).path
        own = folder / os.path.basename(source)
        return str(own) in self._series.doomed and own.absolute(follow_links=True).path == source

    def _abandon(self) -> None:
        self._is_closed = True
        self._finalizer.detach()
        self._series.discard()


def _finish_forgotten(series: Series, process: int) -> None:
    """As with a file, what was written is not lost for want of `close`."""
    if series.keys and process == os.getpid():
        series.finish()


def _refuse_committed(series: Series) -> None:
    from ultar_dataloader.writing.histories import committed  # It imports msgspec.

    if names := committed(series.folder, series.earlier, series.storage):
        raise PackError(
            f"{str(series.folder)!r}: a version has {listed(names, most=3)}, and holds no copy, so "
            "overwrite=True would destroy it; write into another folder, correct samples with "
            "`ultar-dataloader commit --overlay`, or remove those shards yourself"
        )
