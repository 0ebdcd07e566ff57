"""Makes sure that the ranks of a process group stream the same rows in the same order.

A collective would hang where only some ranks loop, so the ranks meet in the group's key-value
store. Each signs the terms of its loop there. Until all have signed, it keeps showing these terms
to the others. Ranks disagree if, at the same time, each shows terms that the other has not signed.
"""

import contextlib
import json
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from ultar_dataloader.errors import RankError
from ultar_dataloader.stream import ranks

_WAIT_SECONDS = 3.0
"""Ranks that come later are still compared; those that went on hear of it at a later step."""

_POLL_SECONDS = 0.02
_RECHECK_SECONDS = 1.0

_JOINT_LOOKS_MAX = 3
"""A rank may be ahead of the others for a moment, as the collectives of a GPU are only queued."""

LEFT_LOOPS = "the number of loops that were left early"

Looper = Literal["stream", "loader", "workers"]
"""What makes a loop's steps, which decides when a rank signs.

A stream signs at once, as it tells of its steps only in bunches. A loader signs at its second step,
so that a peek does not count as the loop. Workers tell of no step, so the comparison is made before
they start, and their terms stay shown.
"""

_is_group_inherited = False


class Agreement:
    """The comparison for the latest loop over one stream or loader."""

    def __init__(self, group: Any = None) -> None:
        self._members = group and ranks.distributed().get_process_group_ranks(group)
        self._meeting: _Meeting | None = None
        self._step_count = 0
        self._has_waited = False

    def is_due(self, rank: ranks.Rank) -> bool:
        """Whether the stream's ranks are those of a group."""
        module = _own_group()
        if rank.world_size == 1 or not module:
            return False
        return bool(self._members) or rank[:2] == (module.get_rank(), module.get_world_size())

    def begin(self, rank: ranks.Rank, looper: Looper, kind: Any, terms: Mapping[str, Any]) -> None:
        """Only loops of one `kind` are taken for the same loop of the program."""
        name = _hash([self._members, kind])
        self._meeting, self._step_count = _Meeting(rank, name, terms, stays=looper == "workers"), 0
        if looper == "stream":
            with self._while_store_lasts():
                self._meeting.sign()
        elif looper == "workers":
            self._compare()

    def step(self) -> None:
        """It is cheap. The first step does nothing, so that a rank may peek alone."""
        if self._meeting:
            self._step_count += 1
            if self._step_count > 1:
                self._compare()

    def _compare(self) -> None:
        if (meeting := self._meeting) and time.monotonic() >= meeting.due_at and _own_group():
            # Ranks that consume unevenly begin their later loops at different times.
            waits = not self._has_waited or (meeting.has_left and not meeting.due_at)
            self._has_waited = True
            deadline = time.monotonic() + _WAIT_SECONDS * waits
            with self._while_store_lasts():
                while not (is_complete := meeting.look()) and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
                if is_complete:
                    self._meeting = None

    @contextlib.contextmanager
    def _while_store_lasts(self) -> Iterator[None]:
        """Rank 0 may hold the store, and end while others are still in their last loop."""
        try:
            yield
        except ranks.distributed().DistNetworkError:
            self._meeting = None


class _Meeting:
    """One rank's part in the comparison of one loop."""

    def __init__(
        self, rank: ranks.Rank, kind: str, terms: Mapping[str, Any], *, stays: bool
    ) -> None:
        self._rank, self._kind, self._terms, self._stays = rank, kind, terms, stays
        # Payloads can agree without being equal, so they are compared by themselves.
        self._name = _hash({**terms, "payloads": None})
        self.has_left = bool(terms[LEFT_LOOPS])
        self.due_at = 0.0
        self._shown: bytes | None = None
        """What some rank showed last, at the time of the previous look."""
        self._collective_count: int | None = None
        self._joint_look_count = 0

    def sign(self) -> None:
        store, name = self._store(), self._name
        if not store.check([f"{name}/{self._rank.rank}"]):
            self._compare_with(store, name)
            store.set(f"{name}/{self._rank.rank}", "")
            store.add(f"{name}/signed", 1)

    def look(self) -> bool:
        """Return whether all ranks have signed, or raise if one is known to disagree."""
        self.sign()
        store, name = self._store(), self._name
        signed_count = store.add(f"{name}/signed", 0)
        if not (is_complete := signed_count >= self._rank.world_size):
            self._meet_others(store)
            self._refuse_running_ahead(signed_count)
        if store.check([f"{name}/differences"]):
            raise _refusal(store.get(f"{name}/differences").decode())
        self.due_at = time.monotonic() + _RECHECK_SECONDS
        return bool(is_complete)

    def _meet_others(self, store: Any) -> None:
        own = f"{self._rank.rank} {self._name} {0 if self._stays else time.monotonic()}".encode()
        shown = store.compare_set("shown", "", own)
        rank, name, moment = shown.decode().split()
        if self._shown not in (None, shown) or (self._stays and moment == "0"):
            signatures = f"{name}/{self._rank.rank}", f"{self._name}/{rank}"
            if not any(store.check([signature]) for signature in signatures):
                self._compare_with(store, name)
        store.set("shown", own)
        self._shown = own

    def _compare_with(self, store: Any, name: str) -> None:
        """With the first rank that has signed those terms. All who sign either will raise."""
        own = json.dumps([self._rank.rank, self._terms])
        sides = map(json.loads, (store.compare_set(f"{name}/terms", "", own), own))
        (first_rank, first), (second_rank, second) = sorted(sides, key=lambda side: side[0])
        differences = "; ".join(
            f"{term} is {first.get(term)!r} on rank {first_rank} "
            f"and {second.get(term)!r} on rank {second_rank}"
            for term in first | second
            if _differ(term, first.get(term), second.get(term))
        )
        for signed in {name, self._name} if differences else ():
            store.compare_set(f"{signed}/differences", "", differences)

    def _refuse_running_ahead(self, signed_count: int) -> None:
        """A rank that has left a loop alone has signed its terms, so the others show nothing."""
        if not self.has_left:
            return
        with contextlib.suppress(RuntimeError):  # Not every back end counts its collectives.
            count = ranks.distributed().group.WORLD._get_sequence_number_for_group()
            self._joint_look_count += self._collective_count not in (None, count)
            self._collective_count = count
        if self._joint_look_count >= _JOINT_LOOKS_MAX:
            raise _refusal(
                f"{LEFT_LOOPS} is {self._terms[LEFT_LOOPS]} on only {signed_count} of the "
                f"{self._rank.world_size} ranks that make their steps together"
            )

    def _store(self) -> Any:
        module = ranks.distributed()
        # torchrun keeps its store when it restarts the ranks.
        prefix = f"ultar/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{self._kind}"
        return module.PrefixStore(prefix, module.distributed_c10d._get_default_store())


def _hash(value: Any) -> str:
    return str(zlib.crc32(json.dumps(value).encode()))


def _differ(term: str, first: Any, second: Any) -> bool:
    """Indexes of version 1 know nothing of payloads: they have None."""
    if term == "payloads" and isinstance(first, list) and isinstance(second, list):
        return any(_differ(term, *pair) for pair in zip(first, second, strict=False))
    return first != second and not (term == "payloads" and None in (first, second))


def _refusal(differences: str) -> RankError:
    remedy = (
        "After a peek on some ranks, call set_epoch on all; or peek into a loader of its own"
        if LEFT_LOOPS in differences
        else "Give every rank the same shards in the same order (a version pins them) and the same "
        "arguments; on a new number of ranks, load one state on all, from a step that every rank "
        "had made. A stream that one rank reads alone takes world_size=1"
    )
    return RankError(f"the ranks would lose and repeat rows, because {differences}. {remedy}")


def _own_group() -> Any:
    """A forked child shares its parent's connection to the store, and must not use it."""
    return None if _is_group_inherited else ranks.distributed()


def _note_fork() -> None:
    global _is_group_inherited
    _is_group_inherited = ranks.distributed() is not None


os.register_at_fork(after_in_child=_note_fork)
