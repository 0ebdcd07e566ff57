"""Runs one Lua script on a thread of its own, feeding a loader."""

import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ultar_dataloader import _core
from ultar_dataloader.errors import ScriptError, UltarError
from ultar_dataloader.lua import forks
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import OVERLAYS, versioned_folders
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.log import warn
from ultar_dataloader.util.wording import printable

_MODULES = ("native", "loader", "utix", "scandir", "shuffle")

_PARTING_SECONDS = 0.2
"""How long a script gets to notice that its consumer has gone. LuaJIT runs no hook in compiled
code, so one that never calls us again cannot be ended; it is left on its daemon thread."""


@dataclass(frozen=True, kw_only=True)
class Script:
    source: bytes
    file: str | None
    folder: bytes | None
    """Where its modules are. It is absolute, since the process may change its own."""
    config: dict[bytes, bytes]
    rank: int
    world_size: int
    debug: bool


class Host:
    """A running script. Only its rows `first`, `first + step` and so on are read."""

    def __init__(
        self, script: Script, loader: _core.Loader, storage: Storage, *, first: int, step: int
    ) -> None:
        # The thread holds this object, and so the loader, for as long as the script may call it.
        self._loader = loader
        self._script = script
        self._storage = storage
        self._address = loader.new_script(first=first, step=step)
        self._error: BaseException | None = None
        self._row_count = 0
        self._noted: set[bytes] = set()
        self._thread = threading.Thread(target=self._run, name="ultar-lua", daemon=True)
        forks.threads.add(self._thread)
        self._thread.start()

    def finish(self) -> int:
        """After the last row: raise the script's error, or return how many rows it has made."""
        self._thread.join()
        if self._error:
            raise self._error
        return self._row_count

    def close(self) -> None:
        # The loader waits for the script's call, and that may wait for a server.
        if not self._loader.is_inherited:
            self._storage.close()
        self._loader.close()
        if not self._loader.is_inherited and self._thread is not threading.current_thread():
            self._thread.join(_PARTING_SECONDS)
        forks.threads.discard(self._thread)

    def _run(self) -> None:
        try:
            if failure := self._execute():
                self._error = self._explain(*failure)
        except BaseException as error:
            self._error = error
        finally:
            self._row_count = _core.complete_script(self._address)

    def _execute(self) -> Any:
        from lupa import luajit21  # Only scripts need it.

        script, folder = self._script, Path(__file__).parent
        lua = luajit21.LuaRuntime(
            encoding=None, register_eval=False, register_builtins=False, unpack_returned_tuples=True
        )
        modules = {f"ultar.{x}".encode(): (folder / f"{x}.lua").read_bytes() for x in _MODULES}
        setup = {
            b"library": os.fsencode(_core.LIBRARY_PATH),
            b"declarations": re.sub(rb"(?m)^#.*$", b"", _core.header()),
            b"address": self._address,
            b"fork_flag_address": forks.FLAG_ADDRESS,
            b"wait_for_fork": forks.wait_for_fork,
            b"admit": self._admit,
            b"note_file": self._note_file,
            b"modules": lua.table_from(modules),
            b"source": script.source,
            b"chunk_name": b"@" + os.fsencode(script.file) if script.file else b"=<script>",
            b"folder": script.folder,
            b"config": lua.table_from(script.config),
            b"rank": script.rank,
            b"world_size": script.world_size,
            b"debug": script.debug,
        }
        run = lua.execute((folder / "host.lua").read_bytes(), name=b"=ultar.host")
        return run(lua.table_from(setup))

    def _admit(self, url: bytes) -> tuple[bytes | None, bytes | None]:
        """Return the URL as the engine takes it, or else why it cannot."""
        if not is_url(url):
            return None, b"a URL must start with s3://, gs://, az://, hf://, http:// or https://"
        # A script names an index by appending to its shard's URL, which may end in a query.
        url = re.sub(rb"(?s)^(http[^?]*\.tar)(\?.*)(\.utix)$", rb"\1\3\2", url)
        try:
            return self._storage.admit(url, may_replace=True), None
        except (ValueError, UltarError) as error:
            return None, str(error).encode()

    def _note_file(self, path: bytes) -> None:
        """A script reads raw bytes, so all that can be done for deletions is to warn."""
        # A remote file has no links, so its folder tells as much.
        place = os.path.dirname(path) if is_url(path) else path
        if place in self._noted or b"\0" in path:
            return
        self._noted.add(place)
        for top in versioned_folders(Inputs([path], None, self._storage), [path]):
            if top not in self._noted and (is_url(top) or os.path.isdir(top + OVERLAYS.encode())):
                self._noted.add(top)
                message = (
                    f"{os.fsdecode(top)!r} has versions, but a script reads deleted rows and "
                    "misses corrections; give it the shards that `pack --version` writes"
                )
                warn(message)

    def _explain(
        self, message: bytes, line: int | None, trace: bytes, status: int, problem: bytes | None
    ) -> Exception:
        file = self._script.file or "<script>"
        # A script may put a member's name into its error.
        cause, traceback = (printable(x, keep="\n\t") for x in (message, trace))
        text = f"{file}{'' if line is None else f':{line}'}: {cause}"
        if status in _core.ERRORS:
            # The script is not at fault if a shard or an index is.
            kind = _core.ERRORS[status]
            return _core.Problem.of(problem or b"").as_error(kind, f"{text}\n{traceback}")
        return ScriptError(f"{text}\n{traceback}".rstrip(), file, line, traceback)
