"""`ShardWriter`: WebDataset's samples in, indexed shards out."""

from collections.abc import Mapping
from typing import Any, Self

from ultar_dataloader.errors import PackError, SampleError
from ultar_dataloader.packing import names
from ultar_dataloader.packing.series import Member, Series
from ultar_dataloader.util.arguments import PathLike
from ultar_dataloader.util.wording import quoted, text_of

_FIELDS_MAX = 262_144
"""The indexer's limit for a row."""


class ShardWriter:
    """Writes samples into `folder/shard-000000.tar` and on, after any shards that are there.

    Each shard appears when it is full, whole and indexed. Leaving the `with` block finishes the
    last one; after an exception, that one is dropped. A writer belongs to one thread.

    Args:
        folder: A local folder. It is created if need be.
        shard_size: In bytes, or such as `"500MB"`. Only a shard of one sample can be larger.
    """

    def __init__(self, folder: PathLike, shard_size: int | str = "1GB") -> None:
        self._series = Series(folder, shard_size)
        self._is_closed = False

    @property
    def shards(self) -> list[str]:
        """The paths of the shards that it has finished."""
        return list(self._series.paths)

    def write(self, sample: Mapping[str, Any]) -> None:
        """Add a sample: `__key__`, and fields that are bytes, or text to be stored as UTF-8.

        One that would not read back as it is raises `SampleError`, and the writer can go on.
        """
        if self._is_closed:
            raise PackError(f"the writer of {self._series.folder!r} is closed; make a new one")
        key, members = members_of(sample)
        if key in self._series.keys:
            raise _refusal(sample, "the shard has that key already; give each sample its own")
        if names.leads_outside(members[0][0]):
            raise _refusal(sample, "tar refuses names with '..'; take that out of the key")
        try:
            self._series.add(key, members)
        except BaseException:
            # The unfinished shard may be lost, and going on would hide the gap.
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


def members_of(sample: Mapping[str, Any]) -> tuple[bytes, list[Member]]:
    """Return the key and the members from which a reader would make this sample again."""
    if not isinstance(sample, Mapping):
        raise SampleError(f"a sample is a dict with a '__key__', not {type(sample).__name__}")
    key = _name_bytes(sample, sample.get("__key__"), "its '__key__'")
    members: list[Member] = []
    for field, value in sample.items():
        if field in names.SET_BY_READERS:
            continue
        encoded = _name_bytes(sample, field, f"the field {field!r}")
        name = key + b"." + encoded
        if fault := names.fault_of(name):
            raise _refusal(sample, f"{fault}; rename the key, or the field {field!r}")
        if names.split(name) != (key, encoded):
            raise _refusal(
                sample,
                f"{quoted(name)} would be split into another key and field; a key must not "
                "be empty or have a dot after its last slash, and a field has no slash",
            )
        if field != field.lower():
            raise _refusal(sample, f"readers give fields in lower case; use {field.lower()!r}")
        payload = _payload(sample, field, value)
        members.append((name, len(payload), (payload,)))
    if not 0 < len(members) <= _FIELDS_MAX:
        raise _refusal(sample, f"it has {len(members)} fields; give it 1 to {_FIELDS_MAX}")
    return key, members


def _name_bytes(sample: Mapping[str, Any], text: object, what: str) -> bytes:
    if not isinstance(text, str):
        raise _refusal(sample, f"{what} must be a str, not {type(text).__name__}")
    try:
        encoded = text.encode(errors="surrogateescape")
        if text_of(encoded) == text:
            return encoded
    except UnicodeEncodeError:
        pass
    raise _refusal(sample, f"{what} has surrogates that UTF-8 cannot carry; replace them")


def _payload(sample: Mapping[str, Any], field: str, value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        kind = type(value).__name__
        raise _refusal(sample, f"{field!r} is of type {kind}; encode it as bytes or str")
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise _refusal(sample, f"{field!r} has surrogates; encode it as bytes") from None


def _refusal(sample: Mapping[str, Any], cause: str) -> SampleError:
    return SampleError(f"cannot write the sample {sample.get('__key__')!r}: {cause}")
