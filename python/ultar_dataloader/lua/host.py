"""Runs one Lua script on a thread of its own, feeding a loader."""

import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ultar_dataloader import _core
from ultar_dataloader.errors import ScriptError, UltarError, VersionError
from ultar_dataloader.lua import forks
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import versioned_folders
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.shard_names import may_name_shard
from ultar_dataloader.util.wording import printable

if TYPE_CHECKING:
    from ultar_dataloader.versions.edited_shards import EditedShards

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
        self._checked: set[bytes] = set()
        self._tops: dict[bytes, dict[bytes, int]] = {}
        self._edited: dict[bytes, EditedShards | None] = {}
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
                self._error = self._error or self._explain(*failure)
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
            b"check_shard": self._check_shard,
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
        found = re.fullmatch(rb"(?s)(http[^?]*)(\?.*)(\.utix)", url)
        if found and may_name_shard(found[1]):
            url = found.expand(rb"\1\3\2")
        try:
            return self._storage.admit(url, may_replace=True), None
        except (ValueError, UltarError) as error:
            return None, str(error).encode()

    def _check_shard(self, path: bytes) -> bytes | None:
        """Return why the script cannot have it. The iteration then fails, even after a `pcall`."""
        try:
            if path not in self._checked and b"\0" not in path:
                self._refuse_if_edited(path)
                self._checked.add(path)
        except (UltarError, OSError) as error:
            self._error = self._error or error
            return os.fsencode(str(error))
        return None

    def _refuse_if_edited(self, path: bytes) -> None:
        """A script names rows by number and members by offset, so no edit can be applied for it."""
        # A remote file has no links, so its folder tells as much.
        place = os.path.dirname(path) if is_url(path) else path
        if place not in self._tops:
            self._tops[place] = versioned_folders(Inputs([path], None, self._storage), [path])
        for top, expected in self._tops[place].items():
            from ultar_dataloader.versions.edited_shards import EditedShards  # It imports msgspec.

            if top not in self._edited:
                self._edited[top] = EditedShards.of(top, expected, self._storage)
            if (edited := self._edited[top]) and edited.has(path):
                raise VersionError(
                    f"{os.fsdecode(path)!r}: it has deleted or corrected samples, which a script "
                    "would read as they were; read it with a Dataset, or give the script the "
                    f"shards that `ultar-dataloader pack {os.fsdecode(top)} OUT --version "
                    f"{edited.version.number}` writes"
                )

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
