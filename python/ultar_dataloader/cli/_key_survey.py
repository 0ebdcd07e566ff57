"""Finds the state of a dataset's key index, and changes nothing on disk."""

from collections.abc import Callable, Iterable
from typing import TypedDict

from ultar_dataloader._core import Finder
from ultar_dataloader.cli._survey import SHARD_ERRORS, Survey
from ultar_dataloader.errors import MissingKeyIndexError
from ultar_dataloader.keys.advice import index_command
from ultar_dataloader.keys.key_index import KeyIndex
from ultar_dataloader.util.wording import counted


class KeyIndexState(TypedDict):
    state: str
    """`current`, `missing`, `outdated` or `damaged`; `unknown` without any indexed row."""
    segments: int | None
    bytes: int | None
    error: str | None


def key_index_state(survey: Survey, check: Callable[[Finder], None] | None = None) -> KeyIndexState:
    """`check` may look further into one that covers the sound shards, and raise."""
    shard_set = survey.sound()
    if not shard_set.row_count:
        return _unusable("unknown", "no shard has a current index with rows")
    try:
        finder = KeyIndex(shard_set).open()
        # Only a read shows that a segment is there.
        for bucket in _spread(finder.cover.bucket_count):
            finder.verify(range(bucket, bucket + 1))
        if check:
            check(finder)
    except MissingKeyIndexError as error:
        if error.is_outdated:
            return _unusable("outdated", str(error))
        return _unusable("missing", error.remedy)
    except SHARD_ERRORS as error:
        return _unusable("damaged", str(error))
    if count := sum(x["state"] in ("missing", "stale") for x in survey.problems):
        cause = f"there is no current index for {counted(count, 'shard')}"
        return _unusable("outdated", f"{cause}; run {index_command(shard_set, 0, ['--keys'])}")
    cover = finder.cover
    return KeyIndexState(
        state="current", segments=cover.segment_count, bytes=cover.bytes, error=None
    )


def _spread(bucket_count: int) -> Iterable[int]:
    """A few buckets, at doubling distances from both ends, where the small segments lie."""
    distances = [2**i - 1 for i in range(bucket_count.bit_length())]
    return sorted({*distances, *(bucket_count - 1 - x for x in distances)})


def _unusable(state: str, error: str) -> KeyIndexState:
    return KeyIndexState(state=state, segments=None, bytes=None, error=error)
