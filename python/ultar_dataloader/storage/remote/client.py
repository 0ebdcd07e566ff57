"""Makes requests: at the host's pace, and again after faults that may pass, within a bound."""

import errno
import itertools
import random
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ultar_dataloader._core import Answer
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.pace import Pace
from ultar_dataloader.storage.settings import Settings
from ultar_dataloader.storage.urls import UrlParts

_BACKOFF_SECONDS_FIRST = 0.05
_BACKOFF_SECONDS_MAX = 5.0

_SILENCE_SECONDS_MAX = 120.0
"""No further attempt starts once a host has answered nothing for this long."""

_THROTTLED_SECONDS_MAX = 900.0
"""While other requests succeed, one that is throttled goes on for this long."""

_LINK_BYTES_PER_SECOND = 100e6
"""Under a limit, a request is worth the bytes that such a link carries until the next is due."""

_REQUEST_BYTES_MAX = 8 << 20

_Result = TypeVar("_Result")


class Errand(NamedTuple):
    """Whom a request is for."""

    answer: Answer
    is_wanted: Callable[[], bool] = lambda: True
    is_queued: bool = False
    """Whether it is one of the engine's tickets, of which thousands may wait for their turn."""


class _Peer:
    def __init__(self, pace: Pace, *, is_side: bool) -> None:
        self.pace = pace
        self.is_side = is_side
        self.answered_at = 0.0
        self.given_up_at = -_SILENCE_SECONDS_MAX
        self.silence: faults.RequestFault | None = None
        """Why it was given up, if each further attempt would take long to fail."""


class Client:
    """It belongs to one process. `set_cost` is told how many bytes a request is worth."""

    def __init__(self, settings: Settings, set_cost: Callable[[int], None]) -> None:
        self.closing = threading.Event()
        self._settings = settings
        self._set_cost = set_cost
        self._hosts: dict[str, _Peer] = {}
        # The global generator is the user's, and may be seeded.
        self._random = random.Random()
        self._update_cost()

    def request(
        self, url: str, errand: Errand, attempt: Callable[[], _Result], *, side_host: str = ""
    ) -> _Result:
        """Return what an attempt gives, or raise `OSError` with the cause.

        A `side_host` is asked about the URL, but has none of its bytes, and has a pace of its own.
        """
        host = self._host_of(side_host or UrlParts.of(url).host, is_side=bool(side_host))
        started_at = failed_at = time.monotonic()
        failure_count = 0
        if errand.is_queued and host.silence and self._is_down(host):
            raise faults.error_of(host.silence, url)
        for attempt_count in itertools.count(1):
            host.pace.wait(errand.is_wanted)
            # Asking the engine lets go of the GIL, which a request that starts at once need not.
            is_late = attempt_count > 1 or host.pace.rate is not None
            if self.closing.is_set() or (is_late and not errand.is_wanted()):
                break
            sent_at = time.monotonic()
            errand.answer.request_count += 1
            try:
                result = attempt()
            except faults.AttemptError as error:
                fault, retry_at = error.fault, error.retry_at
            else:
                host.answered_at = time.monotonic()
                host.pace.note_success()
                return result

            now = time.monotonic()
            if fault.error_number != errno.ETIMEDOUT:
                host.answered_at = now
                raise faults.error_of(self._explained(fault), url)
            is_queueing = fault.is_throttle and host.answered_at > failed_at
            failure_count += not (is_queueing and now - started_at < _THROTTLED_SECONDS_MAX)
            failed_at = now
            if self._gives_up(host, fault, failure_count, started_at):
                last = _exhausted(fault, attempt_count)
                host.silence = last if fault == faults.SILENCE else None
                raise faults.error_of(last, url)
            if fault.is_throttle:
                host.pace.note_refusal(sent_at, is_repeated=attempt_count >= 3, retry_at=retry_at)
            else:
                pause = min(
                    _BACKOFF_SECONDS_FIRST * 2 ** min(failure_count, 20), _BACKOFF_SECONDS_MAX
                )
                self.closing.wait(pause * self._random.uniform(0.5, 1))
        raise faults.error_of(faults.CANCELLED, url)

    def is_unhindered(self, url: str) -> bool:
        """Whether requests to its host may go out without waiting for their turn."""
        return self._host_of(UrlParts.of(url).host, is_side=False).pace.is_free

    def forget_silence(self) -> None:
        """The user tries again."""
        for host in self._hosts.copy().values():
            host.silence = None

    def _explained(self, fault: faults.RequestFault) -> faults.RequestFault:
        if not (self._settings.loss and fault.error_number in (errno.EACCES, errno.EPERM)):
            return fault
        return fault._replace(problem=f"{fault.problem}. Or else: {self._settings.loss}")

    def _is_down(self, host: _Peer) -> bool:
        return host.answered_at < host.given_up_at > time.monotonic() - _BACKOFF_SECONDS_MAX

    def _gives_up(
        self, host: _Peer, fault: faults.RequestFault, failure_count: int, since: float
    ) -> bool:
        now = time.monotonic()
        silence = now - max(since, host.answered_at)
        if failure_count > self._settings.max_retries or (
            silence > _SILENCE_SECONDS_MAX and not fault.is_throttle
        ):
            if host.answered_at < since:
                host.given_up_at = now
            return True
        # Otherwise each of many shards would find out at length that the host is down.
        return self._is_down(host)

    def _host_of(self, name: str, *, is_side: bool) -> _Peer:
        if name not in self._hosts:
            limit = self._settings.max_requests_per_second
            pace = Pace(
                f"{self._settings.server_id} {name}", limit, self.closing, self._update_cost
            )
            self._hosts.setdefault(name, _Peer(pace, is_side=is_side))
        return self._hosts[name]

    def _update_cost(self) -> None:
        rates = [host.pace.rate for host in self._hosts.copy().values() if not host.is_side]
        rate = min(filter(None, [self._settings.max_requests_per_second, *rates]), default=None)
        self._set_cost(min(_REQUEST_BYTES_MAX, int(_LINK_BYTES_PER_SECOND / rate)) if rate else 0)


def _exhausted(fault: faults.RequestFault, attempt_count: int) -> faults.RequestFault:
    remedy = "check the server and the network"
    if fault.is_throttle:
        remedy = "try again later, or with a lower max_requests_per_second="
    problem = f"giving up after {attempt_count} attempts, in the last of which {fault.problem}"
    return fault._replace(problem=f"{problem}; {remedy}")
