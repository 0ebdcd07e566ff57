"""Makes sure that the ranks of a process group stream the same rows in the same order.

A collective would hang where only some ranks iterate, so the ranks meet in the group's key-value
store. The first to arrive leaves its terms there, and each later one compares its own with them.
"""

import json
import os
import time
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ultar_dataloader.errors import RankError
from ultar_dataloader.stream import callers, ranks

_WAIT_SECONDS = 3.0
"""Ranks that come later are still compared; those that went on hear of it at a later step."""

_POLL_SECONDS = 0.02
_RECHECK_SECONDS = 1.0

_stream_counts: Counter[str] = Counter()
_is_group_inherited = False


class Agreement:
    """The comparison for one stream, which its copies in this process share."""

    def __init__(self, group: Any = None) -> None:
        # The same stream on another rank is the one that the same lines have made as many times.
        site = str([(frame.f_code.co_name, frame.f_lineno) for frame in callers.frames()])
        self._members = group and ranks.distributed().get_process_group_ranks(group)
        self._name = str(zlib.crc32(f"{site} {self._members}".encode(errors="replace")))
        _stream_counts[self._name] += 1
        self._name += f"/{_stream_counts[self._name]}"
        self._has_begun = False
        self._awaited_count = 0
        """The world size, for as long as some rank has yet to arrive."""
        self._recheck_at = 0.0

    def is_due(self, place: ranks.Rank) -> bool:
        """Whether `compare` has yet to be called, and the stream's ranks are those of a group."""
        module = _own_group()
        if self._has_begun or place.world_size == 1 or not module:
            return False
        return bool(self._members) or place[:2] == (module.get_rank(), module.get_world_size())

    def compare(self, place: ranks.Rank, terms: Mapping[str, Any]) -> None:
        self._has_begun, self._awaited_count = True, place.world_size
        store = self._store()
        first_rank, first = json.loads(
            store.compare_set("terms", "", json.dumps([place.rank, terms]))
        )
        differences = [
            f"{name} is {first.get(name)!r} on rank {first_rank} "
            f"and {terms.get(name)!r} on rank {place.rank}"
            for name, value in terms.items()
            if _differ(name, first.get(name), value)
        ]
        if differences:
            store.compare_set("differences", "", "; ".join(differences))
        store.add("arrived", 1)
        deadline = time.monotonic() + _WAIT_SECONDS
        while not self._look(store) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def recheck(self) -> None:
        """Raise if a rank that came late has found a difference. It is cheap."""
        if self._awaited_count and time.monotonic() >= self._recheck_at and _own_group():
            self._look(self._store())

    def _look(self, store: Any) -> bool:
        """Return whether all ranks have arrived."""
        is_complete = store.add("arrived", 0) >= self._awaited_count
        if store.check(["differences"]):
            raise RankError(_message(store.get("differences").decode()))
        self._recheck_at = time.monotonic() + _RECHECK_SECONDS
        if is_complete:
            self._awaited_count = 0
        return bool(is_complete)

    def _store(self) -> Any:
        module = ranks.distributed()
        # torchrun keeps its store when it restarts the ranks.
        prefix = f"ultar/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{self._name}"
        return module.PrefixStore(prefix, module.distributed_c10d._get_default_store())


def _differ(name: str, first: Any, second: Any) -> bool:
    """Indexes of version 1 know nothing of payloads: they have None."""
    if name == "payloads" and isinstance(first, list) and isinstance(second, list):
        return any(_differ(name, *pair) for pair in zip(first, second, strict=False))
    return first != second and not (name == "payloads" and None in (first, second))


def _message(differences: str) -> str:
    return (
        f"the ranks would lose and repeat rows, because {differences}. Give every rank the same "
        "shards in the same order (a version pins them) and the same arguments; on a new number "
        "of ranks, load one state on all, from a step that every rank had made"
    )


def _own_group() -> Any:
    """A forked child shares its parent's connection to the store, and must not use it."""
    return None if _is_group_inherited else ranks.distributed()


def _note_fork() -> None:
    global _is_group_inherited
    _is_group_inherited = ranks.distributed() is not None


os.register_at_fork(after_in_child=_note_fork)
