"""Credentials from a cloud's own library, which knows where users keep them and renews them."""

import datetime
import errno
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.faults import AttemptError, RequestFault
from ultar_dataloader.storage.settings import Settings

Credentials = dict[str, Any]
"""`access_key_id`, `secret_access_key`, `token`, `access_key` or `sas_token`, as the cloud has."""

Provider = Callable[[], Credentials]

_KEPT_SECONDS = 10.0
"""The libraries renew credentials minutes before their end, if they are asked."""

_RENEWAL = datetime.timedelta(minutes=5)

_FAILURE_KEPT_SECONDS = 0.5
"""So that a hundred threads do not each wait for a service that is down."""

_STALE_CODES = {*faults.EXPIRED_CODES, "AuthenticationFailed", "InvalidAccessKeyId"}
"""Azure and MinIO answer 403 with the last two for what has expired."""

_SILENCE = faults.passing("the login gave no credentials in time")


class NoLoginError(Exception):
    """Its text is ours, and may be shown."""


class Login:
    """`find` searches for the user's login, and gives the function that keeps it current.

    Both run on a thread of their own, since not every library or program has a time limit.
    """

    def __init__(
        self, find: Callable[[], Provider], settings: Settings, *, remedy: str, has_worked: bool
    ) -> None:
        self._find = find
        self._wait_seconds = settings.seconds("connect_timeout") + settings.seconds("read_timeout")
        self._remedy = remedy
        self._has_worked = has_worked
        self._lock = threading.Lock()
        self._provider: Provider | None = None
        self._credentials: Credentials | None = None
        self._fault = _SILENCE
        self._asked_until = 0.0
        self._is_idle = threading.Event()
        self._is_idle.set()

    @classmethod
    def fixed(cls, settings: Settings, **credentials: Any) -> "Login":
        login = cls(lambda: lambda: credentials, settings, remedy="", has_worked=True)
        login._credentials, login._asked_until = credentials, math.inf
        return login

    @classmethod
    def of_user(cls, settings: Settings, provider: Provider) -> "Login":
        """For `credential_provider` in `storage_options`."""
        if not callable(provider):
            raise ValueError("credential_provider must be a function")
        remedy = "mend the credential_provider"
        return cls(lambda: until_expiry(provider), settings, remedy=remedy, has_worked=False)

    def current(self, *, waits: bool = False) -> Credentials:
        """While a renewal is slow or fails, the old ones serve. Only the server knows better."""
        if time.monotonic() >= self._asked_until:
            with self._lock:
                if self._is_idle.is_set() and time.monotonic() >= self._asked_until:
                    renewed = threading.Event()
                    threading.Thread(target=self._renew, args=[renewed], daemon=True).start()
                    self._is_idle, waits = renewed, True
        if (waits or not self._credentials) and not self._is_idle.wait(self._wait_seconds):
            self._fault = _SILENCE
        if credentials := self._credentials:
            return credentials
        raise AttemptError(self._fault)

    def replaces(self, used: Credentials, fault: RequestFault) -> bool:
        """Whether a request that has failed with these is worth sending again, with newer ones."""
        has_expired = fault.status == 401 or fault.code in _STALE_CODES
        if not (has_expired or fault.status == 403):
            return False
        with self._lock:
            if has_expired and self._is_idle.is_set() and self._credentials == used:
                # A library may think them good, and another program may have written new ones.
                self._provider, self._credentials, self._asked_until = None, None, 0.0
        return self.current(waits=True) != used

    def _renew(self, renewed: threading.Event) -> None:
        try:
            self._provider = self._provider or self._find()
            self._credentials, self._has_worked = self._provider(), True
            self._asked_until = time.monotonic() + _KEPT_SECONDS
        except Exception as error:
            self._fault = self._fault_of(error)
            self._asked_until = time.monotonic() + _FAILURE_KEPT_SECONDS
        finally:
            renewed.set()

    def _fault_of(self, error: Exception) -> RequestFault:
        if isinstance(error, ImportError):
            return RequestFault(errno.EPERM, str(error))
        # A library's text may quote a token or a program's output.
        cause = str(error) if isinstance(error, NoLoginError) else f" ({type(error).__name__})"
        if self._has_worked:
            return faults.passing(f"the login could not be renewed{cause}")
        problem = (
            f"no credentials were found{cause}; {self._remedy}, give them in "
            'storage_options=, or pass {"skip_signature": True} there for a public bucket'
        )
        return RequestFault(errno.EPERM, problem)


def until_expiry(fetch: Provider) -> Provider:
    """Keep what `fetch` gives until its `expires_at` is near; without one, for good."""
    kept: Credentials = {}

    def current() -> Credentials:
        nonlocal kept
        end = kept.get("expires_at")
        if not kept or (end and end.astimezone() < datetime.datetime.now(datetime.UTC) + _RENEWAL):
            kept = dict(fetch())
        return kept

    return current
