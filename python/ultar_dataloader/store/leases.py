"""Keeps gc and pushes apart. Each writes a lease before it looks for the other's.

So of two that start together, at least one sees the other. Then gc gives way, and a push waits.
"""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct

from ultar_dataloader.errors import DamagedStoreError, StoreError
from ultar_dataloader.store.objects import Store, parse, seal, unseal
from ultar_dataloader.util.threads import tidy_up
from ultar_dataloader.versions.envelope import json_of

RENEWAL_SECONDS = 60.0
EXPIRY_SECONDS = 1200.0
"""Others ignore a lease this old. Its holder gives up at half of that, as clocks may differ."""

_NAME = re.compile(r"(push|gc)-[0-9a-f]{16}")
_PAUSE_SECONDS_MAX = 5.0


class Lessee(Struct, frozen=True):
    host: str
    process_id: Annotated[int, Meta(gt=0, lt=2**31)]
    space: str
    """The boot and the namespace in which the process id has its meaning."""
    started: str
    renewed: float

    def is_alive(self) -> bool:
        if self.space and self.space == _space():
            # /proc may hide the processes of other users.
            try:
                os.kill(self.process_id, 0)
            except ProcessLookupError:
                return False
            except PermissionError:
                pass
            if started := _started(self.process_id):
                return started == self.started
        return time.time() - self.renewed < EXPIRY_SECONDS


class Lease:
    """It is held, and renewed by a thread, for the length of a `with` block."""

    def __init__(self, store: Store, kind: Literal["push", "gc"]) -> None:
        self._store = store
        self._name = f"{kind}-{os.urandom(8).hex()}"
        self._renewed = time.time()
        self._is_lost = False
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> Self:
        self._write()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        tidy_up(self._release)

    def _release(self) -> None:
        self._thread.join()
        # One that is left behind expires.
        with contextlib.suppress(StoreError):
            self._store.remove(f"leases/{self._name}")

    def rivals(self, kind: str = "", *, breaks: bool = False) -> list[str]:
        """Describe the live holders of other leases. The rest are removed; with `breaks`, all."""
        found = []
        for name in sorted(filter(_NAME.fullmatch, self._store.sizes("leases"))):
            if name == self._name or not name.startswith(kind):
                continue
            if not breaks and (holder := self._describe(name)):
                found.append(holder)
            else:
                self._store.remove(f"leases/{name}")
        return found

    def wait_for_gc(self, warn: Callable[[str], object]) -> None:
        pause = 0.0
        while rivals := self.rivals("gc"):
            if not pause:
                warn(f"waiting for {rivals[0]}; if it was killed, {WAY_OUT}")
            pause = min(2 * pause + 0.05, _PAUSE_SECONDS_MAX)
            time.sleep(pause)

    def check(self) -> None:
        """Raise if others may have taken the holder for dead. It makes no request."""
        if self._is_lost or time.time() - self._renewed > EXPIRY_SECONDS / 2:
            self._is_lost = True
            raise StoreError(
                f"{self._store.label('leases/' + self._name)!r}: this run's lease was broken or "
                "could not be renewed, so it has stopped; run it again"
            )

    def confirm(self) -> None:
        """As `check`, and also if the lease has been removed. That takes a request."""
        if self._store.find(f"leases/{self._name}") is None:
            self._is_lost = True
        self.check()

    def _describe(self, name: str) -> str | None:
        label = self._store.label(f"leases/{name}")
        if (data := self._store.find(f"leases/{name}")) is None:
            return None
        try:
            holder = parse(unseal("lease", data, label), Lessee, label)
        except DamagedStoreError:
            return f"the holder of {label!r}, which is damaged"
        if not holder.is_alive():
            return None
        return f"a {name.partition('-')[0]} by process {holder.process_id} on {holder.host!r}"

    def _keep(self) -> None:
        while not self._ending.wait(RENEWAL_SECONDS):
            # A failure may pass. If it does not, `check` finds the lease too old.
            with contextlib.suppress(StoreError):
                self.confirm()
                self._write()

    def _write(self) -> None:
        now, process_id = time.time(), os.getpid()
        holder = Lessee(os.uname().nodename, process_id, _space(), _started(process_id), now)
        self._store.write(f"leases/{self._name}", seal("lease", json_of(holder, spaces=True)))
        self.check()
        self._renewed = now


WAY_OUT = (
    f"its lease expires within {EXPIRY_SECONDS / 60:.0f} minutes, or at once with "
    "`ultar-dataloader gc --break-leases`"
)


def _space() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{os.uname().nodename} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _started(process_id: int) -> str:
    """Tells a process from a later one with its id. Empty if it cannot be seen."""
    try:
        fields = Path(f"/proc/{process_id}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return ""
    return "ended" if fields[0] == b"Z" else fields[19].decode()
