"""`Encoding`: runs a task encoder's functions on the rows and batches of a stream."""

import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from megatron import energon
from megatron.energon.errors import ErrorContext
from megatron.energon.flavors.base_dataset import set_sample_restore_key
from megatron.energon.wrappers.base import get_sample_restore_key
from torch.utils.data import default_convert

from ultar_dataloader.adapters.energon.folder import Folder
from ultar_dataloader.adapters.energon.refusal import refusal
from ultar_dataloader.errors import Skip
from ultar_dataloader.util import randomness

_WRAPPERS = {
    "PackingDataset": ("packing, which holds samples back", "use a stream with plan=Bins"),
    "GroupBatchDataset": ("grouping, which holds samples back", "use a stream with plan=Buckets"),
}


class _Stage(NamedTuple):
    function: Callable[[Any], Any]
    errors: Any
    """Energon's `ErrorContext`, which swallows `SkipSample` and what the handler forgives."""


class _Encoded(NamedTuple):
    position: int
    sample: Any


class _PositionConfig(energon.WorkerConfig):  # type: ignore[misc]
    """The active config. `restore_seeds` draws from it, so it goes by positions, not by workers."""

    position = 0
    step_row_count = 1

    @property
    def active_worker_sample_index(self) -> int:
        return self.position

    @property
    def active_worker_batch_index(self) -> int:
        return self.position // self.step_row_count

    def worker_seed(self, override_local_worker_id: int | None = None) -> int:
        return int(self.seed_offset)


class Encoding:
    """The task encoder builds its pipeline as always, and the functions are taken out of that."""

    def __init__(self, loaded: Sequence[Any], encoder: Any, config: Any, **batching: Any) -> None:
        self.folders = [Folder(each.dataset) for each in loaded]
        self._first_rows = [0, *itertools.accumulate(len(x.dataset) for x in self.folders)]
        self._loading = []
        for each in loaded:
            factory = each.dataset
            cooked = read = factory.build()
            if factory.__sample_type__ is energon.CrudeSample:
                cooked = encoder.build_cook_crude_sample(
                    read,
                    worker_config=config,
                    subflavors=factory.subflavors,
                    get_primary_aux=factory.as_file_store,
                    aux=each.aux,
                )
            elif each.aux is not None:
                raise ValueError(f"{str(factory.path)!r} has aux, which only a crude dataset takes")
            cooking = map(_stage_of, _wrappers(cooked, around=read))
            self._loading.append([_stage_of(read, factory.load_sample), *cooking])

        encoded = encoder.build_encode_sample(read, worker_config=config)
        wrappers = _wrappers(encoder.build_batch(encoded, worker_config=config, **batching), read)
        sample_wrappers = list(itertools.takewhile(lambda x: not hasattr(x, "batcher"), wrappers))
        batch_wrappers = wrappers[len(sample_wrappers) :]
        if any(hasattr(wrapper, "batcher") for wrapper in batch_wrappers[1:]):
            raise refusal("batches of batches")
        self._encoding = list(map(_stage_of, sample_wrappers))
        self._batching = list(map(_stage_of, batch_wrappers))
        self.batch_size: int | None = batch_wrappers[0].batch_size if batch_wrappers else None
        self.drop_last = bool(batch_wrappers and batch_wrappers[0].drop_last)

        fields = {x.name: getattr(config, x.name) for x in dataclasses.fields(config)}
        self._config = _PositionConfig(**fields)
        self._config.step_row_count = config.world_size * (self.batch_size or 1)

    def sample(self, cache_pool: Any, sample: dict[str, Any]) -> _Encoded:
        """The stream's transform."""
        draws, source = randomness.current.get(), sample["__source__"]
        assert draws
        raw = self.folders[source].raw_sample(sample, draws.row - self._first_rows[source])
        with self._active(draws.position, cache_pool):
            for encoded in _through([*self._loading[source], *self._encoding], raw):
                return _Encoded(draws.position, encoded)
        raise Skip

    def batch(self, cache_pool: Any, given: Any) -> list[Any]:
        """The loader's `collate_fn`. It gives the batch in a list, or none if that is skipped."""
        # Energon's loader leaves this default on, so programs expect tensors for numpy's arrays.
        return list(map(default_convert, self._batches(cache_pool, given)))

    def _batches(self, cache_pool: Any, given: Any) -> list[Any]:
        if self.batch_size is None:
            return [given.sample]
        position, samples = given[0].position, [each.sample for each in given]
        keys = list(map(get_sample_restore_key, samples))
        with randomness.globals_kept(), self._active(position, cache_pool):
            # The complement keeps the draws apart from those of the first sample.
            seed = ~self._config.seed_offset % 2**64
            randomness.seed_globals(randomness.key_of(seed=seed, position=position))
            batches = _through(self._batching, samples)
        return [set_sample_restore_key(batch, *keys, src=self) for batch in batches]

    @contextlib.contextmanager
    def _active(self, position: int, cache_pool: Any) -> Iterator[None]:
        self._config.position = position
        self._config.worker_activate(position, cache_pool=cache_pool)
        try:
            yield
        finally:
            self._config.worker_deactivate()


def _wrappers(dataset: Any, around: Any) -> list[Any]:
    """From the innermost on."""
    if dataset is around:
        return []
    if (kind := type(dataset)) not in (energon.MapDataset, energon.BatchDataset):
        raise refusal(*_WRAPPERS.get(kind.__name__, (f"{kind.__name__} in a task encoder",)))
    return [*_wrappers(dataset.dataset, around), dataset]


def _stage_of(wrapper: Any, function: Any = None) -> _Stage:
    function = function or getattr(wrapper, "batcher", None) or wrapper.map_fn
    name = getattr(getattr(function, "func", function), "__qualname__", repr(function))
    if inspect.isgeneratorfunction(function):
        raise _generator_refusal(name)
    handler = wrapper.worker_config.global_error_handler
    return _Stage(function, ErrorContext(name, handler, wrapper.failure_tolerance))


def _through(stages: Sequence[_Stage], value: Any) -> list[Any]:
    """The result in a list, which is empty if a stage has left it out."""
    for function, errors in stages:
        results = []
        with errors.handle_errors(value):
            results.append(function(value))
        if not results:
            return []
        if inspect.isgenerator(value := results[0]):
            raise _generator_refusal(errors.name)
    return [value]


def _generator_refusal(name: str) -> Exception:
    what = f"the generator {name}, as a position in the stream stands for one sample"
    return refusal(what, "return one result or raise SkipSample")
