"""What Ultar raises and warns of. Each message names the file, the cause and the way out."""

from typing import Any, Self


class UltarError(Exception):
    """The base of all of Ultar's errors."""


class DataError(UltarError):
    """A file is damaged, stale or missing. Its fields are the parts of its message.

    Attributes:
        path: The file, or the first of several; None for a table in memory.
        offset: The byte at which the fault lies, if it is known.
        line: For a table in text, its line, from 1.
        row: For other tables, its row, from 1.
        cause: What is wrong.
        remedy: What to do about it.
    """

    path: str | None = None
    offset: int | None = None
    line: int | None = None
    row: int | None = None
    cause: str = ""
    remedy: str = ""
    _errno: int | None = None
    """Set if the file could not be opened or read at all, so that nothing is known of its rows."""

    @classmethod
    def _about(cls, path: str, cause: str, remedy: str, **fields: Any) -> Self:
        error = cls(f"{path!r}: {cause}; {remedy}".removesuffix("; "))
        return error._with(path=path, cause=cause, remedy=remedy, **fields)

    def _with(self, **fields: Any) -> Self:
        vars(self).update(fields)
        return self


class DamagedShardError(DataError):
    """A shard is missing, unreadable, cut short, compressed or not a tar."""


class DamagedIndexError(DataError):
    """An index is unreadable, fails its checksums, or is of a newer format."""


class DecodeError(DataError, ValueError):
    """A payload is not what its decoder takes. In a stream, it has the `key` and the `field`."""

    key: str | None = None
    field: str | None = None


class MissingIndexError(DataError):
    """A shard has no index, and none may be built."""


class StaleIndexError(DataError):
    """A shard is no longer the one that its index describes."""


class MissingKeyIndexError(DataError):
    """Rows are asked for by key, and no key index covers all the shards."""

    def __init__(self, message: str, is_outdated: bool = False) -> None:
        super().__init__(message)
        self.is_outdated = is_outdated


class MissingMetadataError(DataError, LookupError):
    """An index was built without a meta rule for the query."""


class UnavailableError(UltarError):
    """A server, a disk or the machine fails or refuses. That says nothing about the data.

    `path`, `cause` and `remedy` are as in `DataError`.
    """

    path: str | None = None
    cause: str = ""
    remedy: str = ""

    @classmethod
    def _of(cls, path: str, error: OSError) -> Self:
        made = cls(f"{path!r}: {error.strerror}")
        made.path = path
        made.cause, _, made.remedy = str(error.strerror).partition("; ")
        return made


class AmbiguousKeyError(UltarError, LookupError):
    """Several rows have the key. `shards` has the path of the shard of each."""

    def __init__(self, message: str, key: str = "", shards: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.key = key
        self.shards = shards


class TableError(DataError):
    """A table to join cannot be read, or has no usable key column."""


class FieldClashError(UltarError, ValueError):
    """Both sides of a join have a field, and neither is preferred."""


class CheckpointError(UltarError, ValueError):
    """A state is malformed, or belongs to another dataset, order or script."""


class UnfollowableError(Exception):
    """Its text says why the rows of an earlier edition cannot be found now."""


class RankError(UltarError, ValueError):
    """Ranks disagree on the data or its order, or a framework would split their rows again."""


class VersionError(UltarError):
    """A version does not exist, cannot be made, is damaged, or has shards that have changed."""


class PackError(UltarError):
    """Shards cannot be written, or their source cannot be read."""


class SampleError(UltarError, ValueError):
    """A sample to be written would not read back as it is."""


class StoreError(UltarError):
    """A store cannot be reached, lacks a version, or refuses a push, a pull or a gc."""


class DamagedStoreError(StoreError, DataError):
    """An object in a store is missing or fails its checks."""


class ScriptError(UltarError, RuntimeError):
    """A Lua script has failed. `line` is None if no line of it is at fault."""

    def __init__(
        self, message: str, file: str = "", line: int | None = None, traceback: str = ""
    ) -> None:
        super().__init__(message)
        self.file = file
        self.line = line
        self.traceback = traceback


class Skip(Exception):
    """Raise it in a transform or a decoder to leave the row out. That is no failure."""


class UltarWarning(UserWarning):
    """Samples may be missing, or reading will be slower than it need be."""
