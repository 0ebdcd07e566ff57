"""Credentials from a cloud's own library, which knows where users keep them and renews them."""

import datetime
import errno
import threading
import time
from collections.abc import Callable
from typing import Any

from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.faults import AttemptError, RequestFault

Credentials = dict[str, Any]
"""`access_key_id`, `secret_access_key`, `token`, `access_key` or `sas_token`, as the cloud has."""

Provider = Callable[[], Credentials]

_KEPT_SECONDS = 10.0
"""The libraries renew credentials minutes before their end, if they are asked."""

_RENEWAL = datetime.timedelta(minutes=5)

_FAILURE_KEPT_SECONDS = 0.5
"""So that a hundred threads do not each wait for a service that is down."""


class NoLoginError(Exception):
    """Its text is ours, and may be shown."""


class Login:
    """`find` searches for the user's login, and gives the function that keeps it current."""

    def __init__(self, find: Callable[[], Provider], *, remedy: str, has_worked: bool) -> None:
        self._find = find
        self._remedy = remedy
        self._has_worked = has_worked
        self._lock = threading.Lock()
        self._provider: Provider | None = None
        self._credentials: Credentials | None = None
        self._cause = ""
        self._asked_until = 0.0

    @classmethod
    def fixed(cls, **credentials: Any) -> "Login":
        return cls(lambda: lambda: credentials, remedy="", has_worked=True)

    @classmethod
    def of_user(cls, provider: Provider) -> "Login":
        """For `credential_provider` in `storage_options`."""
        if not callable(provider):
            raise ValueError("credential_provider must be a function")
        remedy = "mend the credential_provider"
        return cls(lambda: until_expiry(provider), remedy=remedy, has_worked=False)

    def current(self) -> Credentials:
        """While a renewal is slow or fails, the old ones serve. Only the server knows better."""
        if time.monotonic() >= self._asked_until and self._lock.acquire(not self._credentials):
            try:
                if time.monotonic() >= self._asked_until:
                    self._renew()
            finally:
                self._lock.release()
        if credentials := self._credentials:
            return credentials
        if self._has_worked:
            raise AttemptError(faults.passing(f"the login could not be renewed{self._cause}"))
        problem = (
            f"no credentials were found{self._cause}; {self._remedy}, give them in "
            'storage_options=, or pass {"skip_signature": True} there for a public bucket'
        )
        raise AttemptError(RequestFault(errno.EPERM, problem))

    def forget(self) -> None:
        """The server says that they have expired. Another program may have written new ones."""
        with self._lock:
            self._provider, self._credentials, self._asked_until = None, None, 0.0

    def _renew(self) -> None:
        try:
            self._provider = self._provider or self._find()
            self._credentials, self._has_worked = self._provider(), True
            self._asked_until = time.monotonic() + _KEPT_SECONDS
        except ImportError as error:
            raise AttemptError(RequestFault(errno.EPERM, str(error))) from None
        except Exception as error:
            # A library's text may quote a token or a program's output.
            is_ours = isinstance(error, NoLoginError)
            self._cause = str(error) if is_ours else f" ({type(error).__name__})"
            self._asked_until = time.monotonic() + _FAILURE_KEPT_SECONDS


def until_expiry(fetch: Provider) -> Provider:
    """Keep what `fetch` gives until its `expires_at` is near; without one, for good."""
    kept: Credentials = {}

    def current() -> Credentials:
        nonlocal kept
        end = kept.get("expires_at")
        if not kept or (end and end < datetime.datetime.now(datetime.UTC) + _RENEWAL):
            kept = dict(fetch())
        return kept

    return current
