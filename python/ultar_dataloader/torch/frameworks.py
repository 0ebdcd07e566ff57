"""What Accelerate, Lightning and Fabric expect of a loader that splits the rows by itself."""

from collections.abc import Iterator
from typing import Any

from ultar_dataloader.errors import RankError
from ultar_dataloader.stream import callers
from ultar_dataloader.stream.progress import Progress
from ultar_dataloader.util.log import warn


def is_fabric_calling() -> bool:
    """Fabric names epochs by its count of loops, which starts at 0 again after a resume."""
    return callers.find("fabric.wrappers:_FabricDataLoader.") is not None


def is_lightning_evaluating() -> bool:
    """Lightning tells its validation loaders the epoch of training."""
    return callers.find(".loops.evaluation_loop:_EvaluationLoop.") is not None


class Accelerated:
    """Does for a prepared loader what Accelerate's own wrapper would, except to split it."""

    def __init__(self, accelerator: Any, world_size: int) -> None:
        config = getattr(accelerator, "parallelism_config", None)
        rank_count = accelerator.num_processes // (config.non_data_parallel_size if config else 1)
        if world_size != rank_count:
            raise RankError(
                f"prepare() does not split a StreamLoader, whose stream has {world_size} ranks "
                f"where Accelerate has {rank_count} data-parallel ones; leave out rank and "
                "world_size, or give the data-parallel group"
            )
        if accelerator.split_batches:
            raise RankError(
                "prepare() cannot split the batches of a StreamLoader; leave out split_batches, "
                "and give the loader the batch size of one rank"
            )
        self._device = accelerator.device if accelerator.device_placement else None
        self._non_blocking = accelerator.non_blocking
        self._is_padded = False
        self.end_of_dataloader = False
        """Accelerate reads it, to end an accumulation of gradients with the epoch."""

    @classmethod
    def of_caller(cls, world_size: int) -> "Accelerated | None":
        frame = callers.find("accelerate.accelerator:Accelerator.prepare_data_loader")
        return cls(frame.f_locals["self"], world_size) if frame else None

    @property
    def remainder(self) -> int:
        """`gather_for_metrics` cuts the last batches to it, but our padding is not at their end."""
        if self._is_padded:
            warn(
                "gather_for_metrics counts the rows twice that pad a stream; evaluate with "
                'uneven="keep", and gather once after the loop'
            )
        return -1

    def deliver(self, batches: Iterator[Any], progress: Progress) -> Iterator[Any]:
        from accelerate.state import GradientState
        from accelerate.utils import send_to_device

        step_count, self._is_padded = None, False
        GradientState()._add_dataloader(self)
        try:
            for batch in batches:
                if step_count is None and not progress.is_endless:
                    step_count = progress.steps.step_count(progress.start.position)
                    self._is_padded = progress.steps.pads()
                self.end_of_dataloader = progress.step_count == step_count
                if self._device:
                    batch = send_to_device(batch, self._device, non_blocking=self._non_blocking)
                yield batch
            progress.next_epoch()
        finally:
            GradientState()._remove_dataloader(self)
