"""`TokenFolder`: the shards of `tokenize`, and a receipt for each source that says what is done.

A shard counts once a receipt lists it. Until all sources are done, a false pair keeps readers out.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, Literal, Self

import msgspec
from msgspec import Struct

from ultar_dataloader.errors import PackError
from ultar_dataloader.storage.location import Location, locate_given
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import PathLike, byte_count, optional_folder, whole
from ultar_dataloader.util.shard_names import may_name_shard
from ultar_dataloader.util.temporaries import scratch_folder
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.util.wording import listed
from ultar_dataloader.writing.derive.fingerprint import Fingerprint
from ultar_dataloader.writing.new_index import NewIndex
from ultar_dataloader.writing.tokenize.encodings import Dtypes, Encode, dtypes_of, probe

_OWN = ".ultar-tokenized/"
_MARKERS = ("unfinished.idx", "unfinished.bin")
"""The folder is refused for the first alone. The second is for patterns such as `*.bin`."""

_MARKER_TEXT = b"ultar.tokenize has not finished this folder. Call it again.\n"
_SUFFIXES = (".bin", ".idx", ".keys")


class Settings(Struct, frozen=True):
    """What all runs on one folder must agree on."""

    function: Fingerprint
    probe: str
    column: str
    key: str | None
    dtype: Dtypes
    shard_size: int

    @classmethod
    def of(
        cls,
        encode: Encode,
        *,
        column: str,
        key: str | None,
        dtype: Any,
        tag: str | None,
        shard_size: int | str,
    ) -> Self:
        if not isinstance(column, str) or not isinstance(key, str | None):
            raise TypeError(f"column and key must be names, not {column!r} and {key!r}")
        size = whole("shard_size", byte_count("shard_size", shard_size), least=1)
        dtypes = dtypes_of(dtype)
        return cls(Fingerprint.of(encode, tag), probe(encode), column, key, dtypes, size)

    def difference(self, earlier: "Settings") -> str | None:
        """How the earlier ones differ, and the way out."""
        for name in ("column", "key", "dtype", "shard_size"):
            if (value := getattr(earlier, name)) != getattr(self, name):
                return f"with {name}={value!r}; give that again, or choose a new folder"
        if earlier.probe != self.probe:
            return "by a tokenizer that gives other tokens; use that, or choose a new folder"
        if earlier.function.tag != self.function.tag:
            return (
                f"by another function{self.function.differences(earlier.function)}; choose a new "
                f"folder, or give tag={earlier.function.tag!r} if the tokens are the same"
            )
        return None


class Written(Struct, frozen=True):
    """What went into one shard."""

    document_count: int
    digest: str


class Receipt(Struct):
    format: Literal[1]
    settings: Settings
    fields: dict[str, str]
    shards: list[Written]
    stamp: str | None
    """The source's, once all of it is in the shards."""


def shard_name(source_name: str, number: int) -> str:
    return f"{source_name}-{number:06d}"


class TokenFolder:
    """It can be pickled."""

    def __init__(self, out: PathLike, storage: Storage, settings: Settings) -> None:
        optional_folder("out", out)
        self.location = locate_given(out, storage).absolute() / ""
        self.settings = settings
        self._storage = storage

    def __str__(self) -> str:
        return repr(str(self.location))

    def receipts(self, source_names: set[str]) -> dict[str, Receipt]:
        """By source. It refuses a folder with anything but these sources' shards."""
        with self.explaining():
            # A receipt is written before its source's first shard, and after each.
            before = self.location.files().keys()
            own = (self.location / _OWN).files()
            names = [x.removesuffix(".json") for x in own if x.endswith(".json")]
            with Threads(16) as pool:
                each = (pool.map if self.location.is_remote else map)(self.receipt, names)
                receipts = dict(zip(names, each, strict=True))
            after = self.location.files().keys()
        if others := sorted(receipts.keys() - source_names):
            raise PackError(
                f"{self} has the tokens of {listed(others)}, which the source lacks; give all "
                "files of the earlier runs, or choose a new folder"
            )
        allowed, wanted = set(_MARKERS), set()
        for name, receipt in receipts.items():
            count = len(receipt.shards)
            wanted |= {shard_name(name, i) + x for i in range(count) for x in _SUFFIXES}
            allowed |= {shard_name(name, count) + x for x in _SUFFIXES if receipt.stamp is None}
        shards = {x for x in before & after if may_name_shard(x)}
        if others := sorted(x for x in shards - allowed - wanted if "/." not in f"/{x}"):
            raise PackError(
                f"{self} has shards that `tokenize` has not written: {listed(others)}; choose a "
                "new folder"
            )
        if lost := sorted(wanted - after):
            raise PackError(f"{self} has lost {listed(lost)}; restore that, or choose a new folder")
        if len({tuple(x.fields.items()) for x in receipts.values() if x.shards}) > 1:
            raise PackError(
                f"encode gave other fields for some files of {self} than for others; give the "
                "same for all, and choose a new folder"
            )
        return receipts

    def receipt(self, name: str) -> Receipt:
        location = self._receipt(name)
        try:
            receipt = msgspec.json.decode(location.read(), type=Receipt)
        except FileNotFoundError:
            return Receipt(1, self.settings, {}, [], None)
        except msgspec.DecodeError as error:
            raise PackError(
                f"{str(location)!r} is damaged or of a newer format ({error}); upgrade Ultar, or "
                "choose a new folder"
            ) from None
        if not receipt.shards:
            receipt.settings = self.settings
        if difference := self.settings.difference(receipt.settings):
            raise PackError(f"{self} was written {difference}")
        return receipt

    def save(self, name: str, receipt: Receipt) -> None:
        self._receipt(name).write(msgspec.json.encode(receipt))

    def mark_unfinished(self) -> None:
        with self.explaining():
            for name in _MARKERS:
                if not (marker := self.location / name).exists():
                    with contextlib.suppress(FileExistsError):
                        marker.create(_MARKER_TEXT)

    def mark_finished(self) -> None:
        with self.explaining():
            for name in reversed(_MARKERS):
                if (marker := self.location / name).exists():
                    marker.remove()

    @contextlib.contextmanager
    def drafts(self) -> Iterator[list[BinaryIO]]:
        """The three files of a pair. The indexer finds them by their names."""
        parent = None if self.location.is_remote else (self.location / _OWN).path
        if parent:
            os.makedirs(parent, exist_ok=True)
        with scratch_folder(parent) as folder, contextlib.ExitStack() as stack:
            yield [stack.enter_context(open(folder / f"draft{x}", "w+b")) for x in _SUFFIXES]

    def publish(self, drafts: list[BinaryIO], name: str, receipt: Receipt) -> None:
        """Make them the shard after those of the receipt, which the caller then extends."""
        index = NewIndex(drafts[0], group="adjacent", key_rule="first-dot")
        self.mark_unfinished()
        receipt.stamp = None
        self.save(name, receipt)
        self.remove_uncounted(name, receipt)
        stem = shard_name(name, len(receipt.shards))
        for draft, suffix in zip(drafts, _SUFFIXES, strict=True):
            (self.location / (stem + suffix)).create(draft)
        index.publish(self.location / f"{stem}.bin", self._storage)

    def remove_uncounted(self, name: str, receipt: Receipt) -> None:
        """What a killed run may have left of the next shard."""
        for suffix in (".bin.utix", *_SUFFIXES):
            (self.location / (shard_name(name, len(receipt.shards)) + suffix)).remove()

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except FileExistsError as error:
            raise PackError(
                f"another run writes the same shards in {self}; give each run its own part="
            ) from error
        except OSError as error:
            raise PackError(
                f"cannot write to {self}: {error.strerror}; mend that, or choose another folder"
            ) from error

    def _receipt(self, name: str) -> Location:
        return self.location / f"{_OWN}{name}.json"
