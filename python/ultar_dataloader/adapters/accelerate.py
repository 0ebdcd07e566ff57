"""Accelerate, and so Hugging Face's Trainer. It has no hook for a loader that splits its own rows.

But `prepare` leaves a loader as it is if that says it is prepared. `StreamLoader` says so, and has
`Preparation` do the rest of what Accelerate's own wrapper would.
"""

from collections.abc import Iterator
from typing import Any

from accelerate import Accelerator
from accelerate.data_loader import DataLoaderDispatcher, IterableDatasetShard
from accelerate.state import AcceleratorState, GradientState, PartialState, is_initialized
from accelerate.utils import send_to_device
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ultar_dataloader.errors import RankError
from ultar_dataloader.stream.progress import Progress
from ultar_dataloader.stream.ranks import Rank
from ultar_dataloader.util.instances import instances_of


class Preparation:
    """Puts a loader's batches on the device, and tells Accelerate which is the last."""

    def __init__(self) -> None:
        self._placement: dict[str, Any] | None = None
        """The arguments of `send_to_device`, or none to leave batches where they are."""

    @classmethod
    def of(cls, progress: Progress) -> "Preparation | None":
        """None if there is no `Accelerator`, so that something else must have asked."""
        if not is_initialized():
            return None
        progress.settle()
        _check_rank(progress.rank)
        # Trainer takes a loader's length once.
        progress.make_steady()
        return cls()

    def deliver(self, loader: object, batches: Iterator[Any], progress: Progress) -> Iterator[Any]:
        if self._placement is None:
            self._placement = _placement_for(loader)
        loop = _Loop(progress)
        GradientState()._add_dataloader(loop)
        try:
            for batch in batches:
                yield send_to_device(batch, **self._placement) if self._placement else batch
                loop.refuse_gathered_padding()
        finally:
            GradientState()._remove_dataloader(loop)


class _Loop:
    """What `GradientState` asks of the loader whose loop is under way."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._was_gathered = False

    @property
    def end_of_dataloader(self) -> bool:
        """It ends an accumulation of gradients with the epoch."""
        progress = self._progress
        if progress.is_endless:
            return False
        return progress.step_count >= progress.steps.step_count(progress.start.position)

    @property
    def remainder(self) -> int:
        """`gather_for_metrics` cuts the last batches to it, but our padding is not at their end."""
        # It would swallow an error that is raised here.
        self._was_gathered = True
        return 0

    def refuse_gathered_padding(self) -> None:
        progress = self._progress
        if self._was_gathered and progress.share.uneven == "pad" and progress.steps.pads():
            raise RankError(
                "gather_for_metrics has counted twice the rows that pad this stream; give it "
                'uneven="mask" and leave out the rows that have "__padding__", or evaluate on the '
                "Dataset itself in torch's DataLoader. To log a loss, use gather"
            )


def refuse_second_split() -> None:
    """Raise if a loader that Accelerate splits is fetching its first batch."""
    loader = GradientState().active_dataloader if GradientState._shared_state else None
    dataset = getattr(loader, "dataset", None)
    splits = isinstance(loader, DataLoaderDispatcher) or isinstance(dataset, IterableDatasetShard)
    if not splits or PartialState().num_processes == 1:
        return
    # Only the first rank fetches for a dispatcher, which gets this once it has its iterator.
    if PartialState().process_index and hasattr(loader, "_stop_iteration"):
        return
    # A stream that begins later in that loader's loop is another, as for validation.
    iterators = map(vars, instances_of(_BaseDataLoaderIter))
    if any(each.get("_dataset") is dataset and not each.get("_num_yielded") for each in iterators):
        raise RankError(
            "Accelerate would split this rank's rows a second time, and most would never be seen; "
            "prepare() a StreamLoader, or let Accelerate split a stream with world_size=1"
        )


def _check_rank(rank: Rank) -> None:
    state = AcceleratorState()
    # Ranks that share a model are neighbours. Under Ulysses each needs a batch of its own, as
    # DeepSpeed hands these round, so `sp_size` does not count.
    config, plugin = state.parallelism_config, state.deepspeed_plugin
    sharing_count = config.tp_size * config.cp_size if config else 1
    if plugin:
        autotp_size = plugin.deepspeed_config.get("tensor_parallel", {}).get("autotp_size", 0)
        sharing_count = max(sharing_count, autotp_size)
    wanted = state.process_index // sharing_count, state.num_processes // sharing_count
    if rank[:2] == wanted:
        return
    remedy = "leave out the stream's rank, world_size and group"
    if sharing_count > 1:
        remedy = (
            f"{sharing_count} ranks share each model, so give the stream the data-parallel group, "
            f"or rank=accelerator.process_index // {sharing_count} and world_size={wanted[1]}"
        )
    raise RankError(
        f"prepare() does not split a StreamLoader, whose stream is rank {rank.rank} of "
        f"{rank.world_size} where Accelerate has rank {wanted[0]} of {wanted[1]} data-parallel "
        f"ones; {remedy}"
    )


def _placement_for(loader: object) -> dict[str, Any]:
    """Only the `Accelerator` itself has these settings. If it is gone, its defaults hold."""
    for accelerator in instances_of(Accelerator):
        if any(each is loader for each in getattr(accelerator, "_dataloaders", ())):
            if accelerator.split_batches:
                raise RankError(
                    "prepare() cannot split the batches of a StreamLoader; leave out "
                    "split_batches, and give the loader the batch size of one rank"
                )
            placement = {"device": accelerator.device, "non_blocking": accelerator.non_blocking}
            return placement if accelerator.device_placement else {}
    return {"device": PartialState().device}
