"""Spaces the requests to one host: by the user's limit, and by what the host's refusals teach."""

import threading
import time
from collections import deque
from collections.abc import Callable

from ultar_dataloader.storage.remote.shared_clock import SharedClock

_PAUSE_SECONDS = 1.0
"""After any refusal. It is the least that Retry-After can say."""

_RETRY_AFTER_SECONDS_MAX = 300.0
"""The Hub counts requests in windows of five minutes."""

_MARGIN = 0.98
"""Requests do not arrive as evenly as they are sent."""

_RATE_FIRST_MIN = 10.0
_RATE_MIN = 0.5
_RATE_MAX = 4000.0
"""A learnt rate that has grown to this is forgotten."""


class Pace:
    """A lone refusal delays only its own request. Many, or one with Retry-After, stop all requests
    for a while, and set a rate. That rate grows with each success and shrinks with each refusal,
    so that it stays near the host's limit.
    """

    def __init__(
        self,
        host: str,
        limit: float | None,
        closing: threading.Event,
        on_change: Callable[[], None],
    ) -> None:
        self.rate = limit
        """The lower of the limit and the learnt rate."""
        self._limit = limit
        self._shared = SharedClock(host)
        self._closing = closing
        self._on_change = on_change
        self._learnt: float | None = None
        self._is_searching = False
        """Whether the learnt rate is a first guess, which has not been refused yet."""
        self._next_at = 0.0
        self._resumed_at = 0.0
        self._successes: deque[float] = deque(maxlen=8192)
        self._refusals: deque[bool] = deque(maxlen=8)
        self._open = threading.Event()
        self._open.set()
        self._turnstile = threading.Lock()
        self._inquiry = threading.Lock()

    @property
    def is_free(self) -> bool:
        return self.rate is None and self._open.is_set()

    def wait(self, is_wanted: Callable[[], bool]) -> None:
        """Wait until a request may be sent."""
        while not self.is_free:
            self._open.wait()
            with self._turnstile:
                if not is_wanted():
                    return
                due = self._next_at
                if self._limit:
                    due = max(due, self._shared.reserve(1 / (_MARGIN * self._limit)))
                self._closing.wait(due - time.monotonic())
                if learnt := self._learnt:
                    self._next_at = max(due, time.monotonic() - 1 / learnt) + 1 / learnt
                if self._open.is_set():
                    return

    def note_success(self) -> None:
        self._successes.append(time.monotonic())
        self._refusals.append(False)
        if learnt := self._learnt:
            self._learn(learnt + (1.0 if self._is_searching else 0.1))

    def note_refusal(self, sent_at: float, *, is_repeated: bool, retry_at: float) -> None:
        """Wait until it is worth trying again. `retry_at` is when Retry-After ends, or 0."""
        refused_at = time.monotonic()
        if sent_at >= self._resumed_at:
            self._refusals.append(True)
        if not self._inquiry.acquire(blocking=False):
            if self._is_dense():
                self._open.clear()
            self._closing.wait(_PAUSE_SECONDS)
            with self._inquiry:
                self._open.set()
            return
        try:
            if sent_at >= self._resumed_at:
                self._inquire(refused_at, is_repeated, retry_at)
        finally:
            self._open.set()
            self._inquiry.release()

    def _inquire(self, refused_at: float, is_repeated: bool, retry_at: float) -> None:
        if self._is_dense():
            self._open.clear()
        self._closing.wait(_PAUSE_SECONDS)
        if retry_at:
            self._open.clear()
            self._closing.wait(min(retry_at - time.monotonic(), _RETRY_AFTER_SECONDS_MAX))
        now, learnt = time.monotonic(), self._learnt
        if self._open.is_set() and not is_repeated:
            self._is_searching = False
            if learnt:
                self._learn(0.88 * learnt)
            return
        # With Retry-After, the host has shown how many requests it takes in how long.
        times = [x for x in self._successes.copy() if x > refused_at - (60 if retry_at else 2)]
        seen = len(times) / (now - times[0]) if times else 0.0
        if learnt is None:
            self._is_searching = True
            self._learn(max(seen, _RATE_FIRST_MIN))
        elif times:
            self._is_searching = False
            self._learn(min(learnt, max(seen, learnt / 4)))
        self._successes.clear()
        self._refusals.clear()
        self._resumed_at = now

    def _is_dense(self) -> bool:
        return self._refusals.copy().count(True) >= 5

    def _learn(self, rate: float) -> None:
        self._learnt = max(rate, _RATE_MIN) if rate < _RATE_MAX else None
        self.rate = min(filter(None, (self._limit, self._learnt)), default=None)
        self._on_change()
