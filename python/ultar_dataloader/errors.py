"""What Ultar raises and warns of. Each message names the file, the cause and the way out."""


class UltarError(Exception):
    """The base of all of Ultar's errors."""


class DamagedShardError(UltarError):
    """A shard is missing, unreadable, cut short, compressed or not a tar."""


class DamagedIndexError(UltarError):
    """An index is unreadable, fails its checksums, or is of a newer format."""


class MissingIndexError(UltarError):
    """A shard has no index, and none may be built."""


class StaleIndexError(UltarError):
    """A shard is no longer the one that its index describes."""


class MissingKeyIndexError(UltarError):
    """Rows are asked for by key, and no key index covers all the shards."""

    def __init__(self, message: str, is_outdated: bool = False) -> None:
        super().__init__(message)
        self.is_outdated = is_outdated


class MissingMetadataError(UltarError, LookupError):
    """An index was built without a meta rule for the query."""


class AmbiguousKeyError(UltarError, LookupError):
    """Several rows have the key. `shards` has the path of the shard of each."""

    def __init__(self, message: str, key: str = "", shards: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.key = key
        self.shards = shards


class TableError(UltarError):
    """A table to join cannot be read, or has no usable key column."""


class FieldClashError(UltarError, ValueError):
    """Both sides of a join have a field, and neither is preferred."""


class CheckpointError(UltarError, ValueError):
    """A state is malformed, or belongs to another dataset, order or script."""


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


class DamagedStoreError(StoreError):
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


class UltarWarning(UserWarning):
    """Samples may be missing, or reading will be slower than it need be."""
