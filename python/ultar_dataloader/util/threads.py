"""Threads that neither Ctrl-C nor Python's exit has to wait for, since a server may hold them."""

import collections
import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

_PARTING_SECONDS = 0.6
"""Enough for a request to a sound server. Ctrl-C may meet two or three such waits in a row."""

_WAKE_SECONDS = 0.2

_Result = TypeVar("_Result")


class _Future(Future[_Result]):
    def result(self, timeout: float | None = None) -> _Result:
        # A signal that comes just as a wait begins does not end it.
        while timeout is None and not self.done():
            with contextlib.suppress(TimeoutError):
                self.exception(_WAKE_SECONDS)
        return super().result(timeout)


class Threads(Executor):
    """A pool for a `with` block. An exception cancels the calls that have not begun."""

    def __init__(self, count_max: int) -> None:
        self._count_max = count_max
        self._calls: collections.deque[tuple[Future[Any], Callable[[], Any]]] = collections.deque()
        self._lock = threading.Lock()
        self._running: set[threading.Thread] = set()

    def submit(
        self, function: Callable[..., _Result], /, *arguments: Any, **options: Any
    ) -> Future[_Result]:
        future: Future[_Result] = _Future()
        with self._lock:
            self._calls.append((future, lambda: function(*arguments, **options)))
            if len(self._running) < self._count_max:
                (thread := threading.Thread(target=self._work, daemon=True)).start()
                self._running.add(thread)
        return future

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._join(math.inf)
        finally:
            with self._lock:
                while self._calls:
                    self._calls.pop()[0].cancel()
        self._join(time.monotonic() + _PARTING_SECONDS if _is_interrupt(kind) else math.inf)

    def _join(self, deadline: float) -> None:
        for thread in self._running.copy():
            while thread.is_alive() and (left := deadline - time.monotonic()) > 0:
                thread.join(min(left, _WAKE_SECONDS))

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._calls:
                    return self._running.discard(threading.current_thread())
                future, call = self._calls.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)


def tidy_up(function: Callable[[], object]) -> None:
    """Call it. If Ctrl-C is being handled, wait only briefly, and leave it to end by itself."""
    if not _is_interrupt(sys.exc_info()[0]):
        function()
        return

    def quietly() -> None:
        with contextlib.suppress(OSError):
            function()

    (thread := threading.Thread(target=quietly, daemon=True)).start()
    thread.join(_PARTING_SECONDS)


def _is_interrupt(kind: type[BaseException] | None) -> bool:
    return kind is not None and issubclass(kind, KeyboardInterrupt | SystemExit)
