"""`DataLoader`: the rows of a Lua script."""

import codecs
import copy
import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self, Unpack

from ultar_dataloader._core import Loader, Rows
from ultar_dataloader.errors import CheckpointError, UltarError
from ultar_dataloader.lua.host import Host, Script
from ultar_dataloader.lua.row import LoadedRow
from ultar_dataloader.storage.settings import CacheArguments
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import has_secret, without_secrets
from ultar_dataloader.util.arguments import Backend, PathLike, choice, whole
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.sealed import Sealed
from ultar_dataloader.views.reader import default_budget_bytes


class DataLoader:
    """Runs a Lua script and yields its rows as `LoadedRow`s.

    Each iteration runs the script anew. It runs ahead of its consumer within `budget_bytes`, and is
    ended when the consumer leaves the loop. A loader can be pickled, and used after a fork.

    Args:
        src: The script, which returns a table with `init_ctx` and `row_generator`.
        config: Given to `init_ctx`, with each value as a string.
        rank, world_size: Given to `init_ctx`. It is the script that splits the rows.
        debug: Trace the script's calls of `ultar.loader` on standard error.
        storage_options, max_requests_per_second, cache_dir, cache_size: For URLs, as in `Dataset`.
    """

    def __init__(
        self,
        src: str | bytes,
        config: Mapping[str, Any] | None = None,
        rank: int = 0,
        world_size: int = 1,
        debug: bool = False,
        *,
        io: Backend = "auto",
        budget_bytes: int | None = None,
        **remote: Unpack[CacheArguments],
    ) -> None:
        if not isinstance(src, str | bytes):
            raise TypeError("src is the script's text; for a path, use DataLoader.from_file")
        world_size = whole("world_size", world_size, least=1, most=2**31)
        values = {_as_bytes(key): _as_bytes(value) for key, value in (config or {}).items()}
        signed = {key: x for key, x in values.items() if has_secret(x)}
        self._signed_urls = Sealed(signed) if signed else None
        self._script = Script(
            source=_as_bytes(src),
            file=None,
            folder=None,
            config={key: x for key, x in values.items() if key not in signed},
            rank=whole("rank", rank, most=world_size - 1),
            world_size=world_size,
            debug=bool(debug),
        )
        self._io = choice("io", io, ("auto", "uring", "threads"))
        self._budget_bytes = (
            None if budget_bytes is None else whole("budget_bytes", budget_bytes, least=1)
        )
        self._storage = Storage(**remote)
        self._progress = _RowCounter(0)
        self._is_restored = False
        self._step = 1

    @classmethod
    def from_file(
        cls,
        script_path: PathLike,
        config: Mapping[str, Any] | None = None,
        rank: int = 0,
        world_size: int = 1,
        debug: bool = False,
        *,
        io: Backend = "auto",
        budget_bytes: int | None = None,
        **remote: Unpack[CacheArguments],
    ) -> Self:
        """Read the script from a file. It can `require` the modules beside it."""
        with open(script_path, "rb") as file:
            source = file.read()
        if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            source = source.decode("utf-16").encode()
        loader = cls(
            source, config, rank, world_size, debug, io=io, budget_bytes=budget_bytes, **remote
        )
        path = os.fsdecode(script_path)
        folder = os.fsencode(os.path.realpath(os.path.dirname(path)))
        loader._script = dataclasses.replace(loader._script, file=path, folder=folder)
        return loader

    def __iter__(self) -> Iterator[LoadedRow]:
        self._progress = _RowCounter(self._progress.row_count if self._is_restored else 0)
        self._is_restored = False
        return itertools.chain.from_iterable(self._batches(self._progress))

    def state_dict(self) -> dict[str, Any]:
        """Return how many rows the latest iteration has delivered, as small JSON."""
        from ultar_dataloader.checkpoint.counted import ScriptCheckpoint  # These import msgspec.
        from ultar_dataloader.checkpoint.state import state_of

        position = self._progress.row_count
        return state_of("script", ScriptCheckpoint(epoch=0, position=position, **self._terms()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next iteration replay the script up to the state, without reading payloads.

        The script must make the same rows again, so its text, config, rank and world size must be
        the state's; otherwise this raises `CheckpointError`.
        """
        from ultar_dataloader.checkpoint.state import differences, refusal
        from ultar_dataloader.checkpoint.upgrade import script_checkpoint_of

        checkpoint, terms = script_checkpoint_of(state), self._terms()
        if found := differences({name: getattr(checkpoint, name) for name in terms}, terms):
            raise refusal("script", found)
        self._progress = _RowCounter(checkpoint.position)
        self._is_restored = True

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_progress": _RowCounter(self._progress.row_count)}

    def _whole_script(self) -> Script:
        if (signed := self._signed_urls.value if self._signed_urls else {}) is None:
            raise UltarError(
                "this comes from a pickle, which leaves out the secret parts of the URLs in "
                "config; make the loader anew in this process"
            )
        return dataclasses.replace(self._script, config=self._script.config | signed)

    def _terms(self) -> dict[str, Any]:
        script = self._whole_script()
        # A checkout on another system may have other line ends.
        source = script.source.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        # A URL may be signed anew for each run.
        config = sorted((name, without_secrets(value)) for name, value in script.config.items())
        return {
            "script": short_hash(source),
            "config": short_hash(repr(config).encode()),
            "rank": script.rank,
            "world_size": script.world_size,
        }

    def _batches(self, progress: "_RowCounter") -> Iterator[Rows]:
        # Each run opens its files anew, and so sees the objects as they are now.
        storage = self._storage.narrowed([])
        loader = Loader(
            None,
            LoadedRow,
            io=self._io,
            budget_bytes=self._budget_bytes or default_budget_bytes(),
            thread_count=1,
            remote=storage.remote,
        )
        host = Host(self._whole_script(), loader, storage, first=progress.first, step=self._step)
        progress.rows = loader.rows
        try:
            while loader.advance():
                yield loader.rows
                if loader.is_inherited:
                    raise UltarError(
                        "a script does not survive a fork; iterate over the loader anew"
                    )
                if failure := loader.failure():
                    raise failure[0]
            if (row_count := host.finish()) <= progress.first - self._step:
                raise CheckpointError(
                    f"the state is at row {progress.first}, but the script has made only "
                    f"{row_count}; resume with the same data, or start afresh"
                )
        finally:
            host.close()

    def _shared(self, *, number: int, of: int, past_steps: int) -> Self:
        """A copy with one worker's rows from this loader's position on, less the first few."""
        other = copy.copy(self)
        first = self._progress.row_count if self._is_restored else 0
        other._progress = _RowCounter(first + number + past_steps * of)
        other._is_restored = True
        other._step = of
        return other


class _RowCounter:
    """How far one iteration has come."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.rows: Rows | None = None

    @property
    def row_count(self) -> int:
        return self.first + (self.rows.delivered if self.rows else 0)


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, bytes | os.PathLike):
        return os.fsencode(value)
    return str(value).encode(errors="surrogateescape")
