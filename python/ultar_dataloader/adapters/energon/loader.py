"""`SavableDataLoader`: Energon's loader and its ways to save, over a `StreamLoader`."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, NoReturn, TypeVar

import torch
from megatron import energon
from torch import distributed

from ultar_dataloader.adapters.energon.datasets import EncodedDataset, require_own
from ultar_dataloader.adapters.energon.refusal import refusal
from ultar_dataloader.dataset import merge_states
from ultar_dataloader.torch.loader import StreamLoader

_Batch = TypeVar("_Batch")
State = Mapping[str, Any]

_OFFSET = "loop_offset"
"""The one key that a state has beside a stream's: the batches of the loop so far."""

_UNUSED_OPTIONS = {
    *("checkpoint_every_sec", "checkpoint_every_min_n_samples", "n_checkpoints"),
    *("gc_collect_every_n_steps", "gc_freeze_at_start", "worker_config"),
    *("watchdog_timeout_seconds", "watchdog_initial_timeout_seconds"),
}
"""They tune machinery of Energon's that a stream has no need of."""


class SavableDataLoader(Generic[_Batch]):
    """Its state resumes on any number of ranks and workers. A loop that was left goes on."""

    def __init__(
        self,
        dataset: EncodedDataset,
        *,
        prefetch_factor: int = 2,
        cache_pool: Any = None,
        fail_on_timeout: bool = False,
        **unused: Any,
    ) -> None:
        if unknown := unused.keys() - _UNUSED_OPTIONS:
            raise TypeError(f"a loader has no argument {min(unknown)!r}")
        if fail_on_timeout:
            raise refusal("fail_on_timeout, as it has no watchdog", "leave that out")
        self.dataset = require_own(dataset)
        self.worker_config = config = dataset.worker_config
        if unused.get("worker_config") is not None and unused["worker_config"] != config:
            raise ValueError("the loader's worker_config is not the dataset's; leave it out")
        self.num_workers = config.num_workers
        pool = energon.NoCachePool() if cache_pool is None else cache_pool
        # Energon's datasets hold lambdas, so its workers are forks too.
        workers: Any = {"prefetch_factor": prefetch_factor, "multiprocessing_context": "fork"}
        self._loader = StreamLoader(
            dataset.stream(functools.partial(dataset.encoding.sample, pool)),
            dataset.encoding.batch_size,
            collate_fn=functools.partial(dataset.encoding.batch, pool),
            num_workers=config.num_workers,
            pin_memory=torch.cuda.is_available(),
            **(workers if config.num_workers else {}),
        )
        self._start = self._loader.state_dict()
        self._steps: Iterator[list[_Batch]] | None = None
        self._offset = 0

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[_Batch]:
        length, restarts = self.dataset.loop_length, self.dataset.restarts
        if self._offset == length and not restarts:
            self._offset = 0
        while self._offset != length:
            self._steps = steps = self._steps or iter(self._loader)
            try:
                batches = next(steps, None)
            except BaseException:
                # A generator that has raised would look like the end of the data.
                self.load_state_dict(self.state_dict())
                raise
            if batches is None:
                self._steps, self._offset = None, 0
                break
            self._offset += len(batches)
            yield from batches
        if restarts:
            self.restore_state_rank(None)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict() | {_OFFSET: self._offset}

    def load_state_dict(self, state: State, *, allow_changes: bool | None = None) -> None:
        """As `StreamLoader.load_state_dict`."""
        self._loader.load_state_dict(_of_stream(state), allow_changes=allow_changes)
        self._steps, self._offset = None, state[_OFFSET]
        if length := self.dataset.loop_length:
            self._offset = min(self._offset, length)

    def save_state_rank(self) -> dict[str, Any]:
        return self.state_dict()

    def restore_state_rank(self, state: State | None) -> None:
        """None stands for the start."""
        self.load_state_dict(self._start | {_OFFSET: 0} if state is None else state)

    def save_state_global(self, global_dst_rank: int) -> list[Any] | None:
        """Return the states of all ranks on that one. All must call it."""
        config, state = self.worker_config, self.state_dict()
        if config.world_size == 1:
            return [state]
        states = [None] * config.world_size if config.global_rank() == global_dst_rank else None
        distributed.gather_object(state, states, global_dst_rank, config.data_parallel_group)
        return states

    def restore_state_global(
        self, state: Sequence[State] | None, *, src_rank: int | None = None
    ) -> None:
        """Load the states of all ranks, however many those were. Only `src_rank` needs them."""
        config, held = self.worker_config, [state]
        if src_rank is not None and config.world_size > 1:
            group = config.data_parallel_group
            source = src_rank if group is None else distributed.get_global_rank(group, src_rank)
            distributed.broadcast_object_list(held, source, group)
        if not (isinstance(states := held[0], list) and states):
            raise TypeError("restore_state_global takes the list that save_state_global returned")
        merged = merge_states(map(_of_stream, states))
        self.load_state_dict(merged | {_OFFSET: max(x[_OFFSET] for x in states)})

    def save_state(self, dst_rank: int) -> list[Any] | None:
        return self.save_state_global(dst_rank)

    def restore_state(self, state: Sequence[State] | None) -> None:
        self.restore_state_global(state)

    def can_restore_sample(self) -> bool:
        return False

    def restore_sample(self, restore_key: Any) -> NoReturn:
        raise refusal("restore_sample")


def get_savable_loader(dataset: EncodedDataset, **options: Any) -> SavableDataLoader[Any]:
    """As Energon's."""
    return SavableDataLoader(dataset, **options)


def get_loader(dataset: EncodedDataset, **options: Any) -> SavableDataLoader[Any]:
    """As Energon's. A state costs nothing, so this loader has one too."""
    return SavableDataLoader(dataset, **options)


def _of_stream(state: Any) -> dict[str, Any]:
    if not (isinstance(state, Mapping) and _OFFSET in state):
        raise ValueError(
            f"this {type(state).__name__} is no state of the adapter's loader, and Energon's own "
            "do not carry over; start the data anew, with another seed_offset"
        )
    return {name: value for name, value in state.items() if name != _OFFSET}
