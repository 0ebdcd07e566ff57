"""`Board`: where each rank shows how far its loop has come, in the process group's store.

A collective would hang where only one rank asks. So each rank shows a mark for each of its steps,
from a thread, and any rank can look the others' marks up.
"""

import contextlib
import json
import os
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ultar_dataloader.errors import RankError
from ultar_dataloader.stream import ranks

_PAGE_STEPS = 16
_PAGE_COUNT = 256
_DELAY_SECONDS = 0.02
_POLL_SECONDS = 0.005

_ABSENCE_SECONDS = 3.0
"""A rank that has not begun this long after another has ended makes no steps together with it."""

PATIENCE_SECONDS = 60.0
_STEP_SECONDS_MAX = 1800.0

_loop_counts: Counter[str] = Counter()
_latest: "weakref.WeakValueDictionary[str, Board]" = weakref.WeakValueDictionary()


class _Head(NamedTuple):
    step: int
    has_ended: bool
    mark: Any
    is_peek: bool = False


class Board:
    """That of one loop. Loops of one name are told apart by their count in each process.

    A loop that is left at its first step does not count, so that a rank may peek alone.
    """

    def __init__(self, name: str, rank: ranks.Rank) -> None:
        module = ranks.distributed()
        self._rank, self._name, self.serial = rank, name, _loop_counts[name]
        self.start = 0
        """A hash of where the loop begins, which tells it from a peek."""
        prefix = f"ultar/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/webdataset/{name}"
        self._store = module.PrefixStore(prefix, module.distributed_c10d._get_default_store())
        self._gone = module.DistNetworkError
        self._head = _Head(-1, False, None)
        self._marks: deque[tuple[int, Any]] = deque(maxlen=_PAGE_STEPS * _PAGE_COUNT)
        self._page: dict[int, Any] = {}
        self._lock, self._is_due = threading.Lock(), False
        self._longest_step = 0
        self._is_replaced = False
        if (peek := _latest.get(name)) and peek.serial == self.serial:
            # Its thread, or its late end, would write over this loop's marks.
            with peek._lock:
                peek._is_replaced = True
        _latest[name] = self

    def first_ranks(self, value: int) -> int:
        """Return the value that rank 0 gives."""
        key = f"{self.serial}/value"
        if not self._rank.rank:
            self._store.compare_set(key, "", str(value))
        elif not _wait(lambda: self._store.check([key]), _STEP_SECONDS_MAX):
            raise RankError("rank 0, whose seed counts, has not begun its loop over this loader")
        return int(self._store.get(key))

    def show(self, step: int, mark: Any) -> None:
        """It is cheap."""
        self._marks.append((step, mark))
        self._head = _Head(step, False, mark)
        if step == 2:
            _loop_counts[self._name] = self.serial + 1
        if not self._is_due:
            self._is_due = True
            threading.Timer(_DELAY_SECONDS, self.flush).start()

    def end(self, mark: Any, step: int, *, is_left: bool) -> None:
        self._head = _Head(step, True, mark, is_left and step < 2)
        if not self._head.is_peek:
            _loop_counts[self._name] = max(_loop_counts[self._name], self.serial + 1)
        self.flush()

    def flush(self) -> None:
        with self._lock, contextlib.suppress(self._gone):
            if self._is_replaced:
                return
            self._is_due = False
            head, pages = self._head, {}
            for _ in range(len(self._marks)):
                step, mark = self._marks.popleft()
                if not step % _PAGE_STEPS:
                    self._page = {}
                self._page[step] = mark
                pages[self._page_key(self._rank.rank, step)] = self._page
            for key, page in pages.items():
                self._store.set(key, json.dumps([self._loop, page]))
            self._store.set(f"{self._loop}/{self._rank.rank}", json.dumps(head))

    def has_step(self, step: int) -> bool:
        """For a rank that has ended: whether any other makes that step. It waits to know."""
        began = time.monotonic()
        absence_seconds = _ABSENCE_SECONDS if self._head.step else PATIENCE_SECONDS
        waiting = set(range(self._rank.world_size))

        def is_known() -> bool:
            for rank in sorted(waiting):
                if step <= self._longest_step:
                    break
                head = self._head_of(rank)
                self._longest_step = max(self._longest_step, head.step if head else 0)
                if head.has_ended if head else time.monotonic() - began > absence_seconds:
                    waiting.remove(rank)
            return step <= self._longest_step or not waiting

        with contextlib.suppress(self._gone):
            if not _wait(is_known, _STEP_SECONDS_MAX):
                raise RankError(
                    f"rank {min(waiting)} has neither made step {step} nor ended its loop; "
                    "all ranks that begin a loop over a WebLoader must finish or leave it"
                )
        return step <= self._longest_step

    def mark_of(self, rank: int, step: int | None) -> Any:
        """That at a step, or with None at the end of the loop. It is None if it cannot be had."""

        def has_come() -> bool:
            head = self._head_of(rank)
            if head and step is not None and head.step >= step:
                return True
            return bool(head and head.has_ended and not head.is_peek)

        with contextlib.suppress(self._gone):
            if _wait(has_come, PATIENCE_SECONDS) and (head := self._head_of(rank)):
                if step is None or head.step < step:
                    return head.mark
                loop, page = json.loads(self._store.get(self._page_key(rank, step)))
                return page.get(str(step)) if loop == self._loop else None
        return None

    @property
    def _loop(self) -> str:
        return f"{self.serial}/{self.start}"

    def _head_of(self, rank: int) -> _Head | None:
        key = f"{self._loop}/{rank}"
        return _Head(*json.loads(self._store.get(key))) if self._store.check([key]) else None

    def _page_key(self, rank: int, step: int) -> str:
        return f"page/{self.serial % 2}/{rank}/{step // _PAGE_STEPS % _PAGE_COUNT}"


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    began = time.monotonic()
    while not (is_met := condition()) and (waited := time.monotonic() - began) < seconds:
        time.sleep(min(0.2, _POLL_SECONDS + waited / 10))
    return is_met
