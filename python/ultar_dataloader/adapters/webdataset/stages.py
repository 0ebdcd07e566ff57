"""`Stage`: one step of a pipeline, and what it does to the count and the order of samples."""

import copy
import functools
import inspect
import itertools
from typing import Any, Literal, NamedTuple, Self

import webdataset as wds
from webdataset import filters

from ultar_dataloader.adapters.webdataset import own_stages

Kind = Literal["same", "lossy", "select", "batch", "unbatch", "shuffle", "slice", "opaque"]
"""A "lossy" stage drops a sample now and then. An "opaque" one may hold samples back."""

_KINDS: dict[Any, Kind] = {
    **dict.fromkeys((filters._info, filters._log_keys, filters._associate), "same"),
    **dict.fromkeys((filters._extract_keys, filters._rename_keys, filters._xdecode), "same"),
    **dict.fromkeys((filters._decode, filters._rename, filters._map_dict), "same"),
    **dict.fromkeys((filters._to_tuple, filters._map_tuple), "same"),
    **dict.fromkeys((wds.non_empty, wds.compat.check_empty), "same"),
    **dict.fromkeys((filters._select, filters._rsample), "select"),
    **dict.fromkeys((filters._unbatched, filters._unlisted), "unbatch"),
    filters._map: "lossy",
    filters._batched: "batch",
    filters._shuffle: "shuffle",
    itertools.islice: "slice",
}
_RAISING = (None, wds.reraise_exception, filters.reraise_exception)


class Stage(NamedTuple):
    given: Any
    kind: Kind

    @classmethod
    def of(cls, given: Any) -> Self:
        function, arguments, keywords = parts_of(given)
        first = arguments[0] if len(arguments) == 1 else None
        kind: Kind = next((x for known, x in _KINDS.items() if known is function), "opaque")
        if isinstance(given, wds.detshuffle) or _is_own_detshuffle(given):
            kind = "shuffle"
        elif kind == "same" or (kind == "lossy" and type(first) is wds.Decoder):
            is_positional = arguments and function in (filters._rename, filters._map_dict)
            handler = arguments[0] if is_positional else keywords.get("handler")
            kind = "same" if handler in _RAISING else "lossy"
        elif kind == "opaque" and own_stages.passes_samples_on(function):
            kind = "select"
        return cls(given, kind)

    @property
    def function(self) -> Any:
        return parts_of(self.given)[0]

    @property
    def name(self) -> str:
        function, arguments, _ = parts_of(self.given)
        if getattr(function, "__module__", "") != filters.__name__ or isinstance(
            function, wds.PipelineStage
        ):
            return "slice" if self.kind == "slice" else _name(function)
        inner = _name(arguments[0]) if arguments and callable(arguments[0]) else ""
        return f"{_name(function).lstrip('_')}({inner})"

    @property
    def arguments(self) -> dict[str, Any]:
        """All but the source, by name and with their defaults."""
        function, arguments, keywords = parts_of(self.given)
        bound = inspect.signature(function).bind(None, *arguments, **keywords)
        bound.apply_defaults()
        return dict(list(bound.arguments.items())[1:])

    @property
    def seed(self) -> Any:
        """That of a shuffle, or None if it is to differ from run to run."""
        if self.function is not filters._shuffle:
            return self.given.seed
        rng = self.arguments["rng"]
        return copy.copy(rng).random() if rng else self.arguments["seed"]

    @property
    def shuffles(self) -> bool:
        """A buffer for one sample changes nothing."""
        is_plain = self.function is filters._shuffle
        return bool((self.arguments["bufsize"] if is_plain else self.given.bufsize) > 1)

    def __call__(self, source: Any) -> Any:
        return wds.DataPipeline.invoke(None, self.given, source)


def parts_of(stage: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """A stage's function, and the arguments that follow the source."""
    if isinstance(stage, filters.FilterFunction):
        return stage.f, stage.args, stage.kw
    if isinstance(stage, functools.partial) and not stage.args:
        return stage.func, (), stage.keywords
    return stage, (), {}


def _is_own_detshuffle(stage: Any) -> bool:
    """Many projects have a copy that takes its epoch from shared memory."""
    run = getattr(getattr(stage, "run", None), "__code__", None)
    has_parts = all(hasattr(stage, name) for name in ("bufsize", "initial", "seed"))
    return bool(has_parts and run and "_shuffle" in run.co_names)


def _name(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
