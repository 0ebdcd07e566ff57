"""Hugging Face's `Trainer`, for a stream or a dataset.

Trainer finds its place in the data by dividing its count of steps, which holds only while the ranks
and the batch size stay the same. Here a checkpoint has the loader's state, and the loader ends each
epoch. Trainer is told of epochs so long that it never ends one itself.
"""

import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import recursively_apply
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import get_last_checkpoint

from ultar_dataloader.dataset import Dataset
from ultar_dataloader.errors import CheckpointError, RankError
from ultar_dataloader.stream.batch import PADDING
from ultar_dataloader.stream.stream import Stream, copy_with, lend
from ultar_dataloader.torch.loader import StreamLoader, progress_of, seed_workers
from ultar_dataloader.torch.packing import PackedCollate

__all__ = ["Trainer"]

_STATE_NAME = "ultar_state.json"


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Its `train_dataset` and `eval_dataset` may be a stream or a `Dataset`.

    Training resumes on any number of ranks and workers, and evaluation counts each row once. With a
    plan, a group is a batch, whatever the batch size in the arguments. A `Dataset` is shuffled by
    `data_seed`, or else by `seed`, and gives raw bytes; a stream keeps its own order. The state is
    each checkpoint's `ultar_state.json`. `eval_loss` is the mean over all labels where Trainer
    counts those, and otherwise over all rows.

    DeepSpeed's Ulysses needs transformers' own Trainer, with two methods overridden. Have
    `get_train_dataloader` return `self.accelerator.prepare(loader)` for a `StreamLoader`, and
    `get_resumed_dataloader` return `dataloader.skip_batches(num_batches)`. That resumes by the
    count of steps, so with the same ranks and batch size; but not under Ulysses, whose wrapper
    hides the loader.
    """

    _checkpoint: Path | None = None
    _epochs: "_Epochs | None" = None
    _evaluation: "_Evaluation | None" = None

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        folder = resume_from_checkpoint
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        self._checkpoint = Path(folder) if folder else None
        try:
            return super().train(folder or resume_from_checkpoint, *arguments, **options)
        finally:
            self._set_epochs(None)

    def get_train_dataloader(self) -> Any:
        rows, args = self.train_dataset, self.args
        if isinstance(rows, Dataset):
            if args.train_sampling_strategy not in ("random", "sequential"):
                raise ValueError(
                    f"train_sampling_strategy={args.train_sampling_strategy!r} would read every "
                    "row first; to group rows by length, give dataset.stream(plan=...)"
                )
            seed = args.seed if args.data_seed is None else args.data_seed
            rows = self._stream_of(rows, args.train_sampling_strategy == "random", seed)
        if not isinstance(rows, Stream):
            return super().get_train_dataloader()
        if self.get_sp_size() > 1:
            raise RankError(
                "under Ulysses, DeepSpeed holds batches back, so no state would be exact; use "
                "transformers' own Trainer, and have get_train_dataloader prepare a StreamLoader"
            )
        if rows.world_size > 1 and lend(rows, None).share.uneven == "keep":
            raise RankError(
                'with uneven="keep", some ranks would wait for ever for a step that others do not '
                "make; leave it out of the stream for training"
            )
        return self._loader_of(
            rows,
            self._train_batch_size,
            collate_fn=self._collator(),
            drop_last=args.dataloader_drop_last,
            persistent_workers=args.dataloader_persistent_workers,
        )

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        values: tuple[Any, ...] = super().set_initial_training_values(args, dataloader)
        if not isinstance(dataloader, StreamLoader):
            return values
        epoch_count, epoch_steps, *counts, _, step_count = values
        epochs, made_count = _Epochs(dataloader, epoch_count), 0
        if self._checkpoint:
            state = transformers.TrainerState.load_from_json(self._checkpoint / TRAINER_STATE_NAME)
            made_count = state.global_step
            if args.ignore_data_skip:
                epochs.pass_over(int(state.epoch))
            else:
                epochs.load(self._checkpoint / _STATE_NAME)
        self._set_epochs(epochs)

        loop_count, accumulated = sys.maxsize, args.gradient_accumulation_steps
        if args.max_steps <= 0:
            loop_count, progress = epoch_count - epochs.done_count, progress_of(dataloader)
            has_plan = progress.description.arrangement.options.plan
            if has_plan and epoch_count > 1 and progress.epochs_in_loop > 1:
                raise ValueError(
                    "loops over several epochs of a plan differ in length, so Trainer might stop "
                    "early; leave out the stream's epochs, and give only num_train_epochs"
                )
            left_count = math.ceil((progress.steps_left() or 0) / accumulated)
            step_count += made_count + left_count - (epochs.done_count + 1) * epoch_steps
            step_count = max(step_count, made_count)
        if made_count >= step_count:
            loop_count = 0
        too_many = max(step_count, made_count) + 1
        return loop_count, too_many, *counts, too_many * accumulated, step_count

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if self._epochs:
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *arguments: Any) -> Any:
        samples = super().get_batch_samples(epoch_iterator, *arguments)
        if self._epochs:
            self._epochs.end_if_done(epoch_iterator)
            if not samples[0]:
                # The epoch's last rows were all skipped, so no step will end it.
                self._epochs.on_step_end(self.args, self.state, self.control)
        return samples

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        super().save_model(output_dir, _internal_call)
        # A checkpoint begins with this call, so one that has Trainer's state has ours too.
        if self._epochs and output_dir and _internal_call and self.args.should_save:
            self._epochs.save(Path(output_dir, _STATE_NAME))

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        rows = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(rows, str):
            rows = self.eval_dataset[rows]
        if isinstance(rows, Dataset | Stream):
            return self._evaluation_of(rows)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Dataset | Stream):
            return self._evaluation_of(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        arguments = dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, _Evaluation):
            return super().evaluation_loop(*arguments)
        args, gather = self.args, vars(self)["gather_function"]
        averages = args.average_tokens_across_devices
        # Each loss must be that of its own batch, since a batch of padding is left out.
        args.average_tokens_across_devices = False
        self._evaluation, self.gather_function = dataloader, dataloader.gather
        try:
            output = super().evaluation_loop(*arguments)
        finally:
            self._evaluation, self.gather_function = None, gather
            args.average_tokens_across_devices = averages
        row_count, loss = dataloader.totals()
        if loss is not None:
            output.metrics[f"{metric_key_prefix}_loss"] = loss
        return output._replace(num_samples=row_count)

    def prediction_step(self, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        if self._evaluation is None:
            return super().prediction_step(model, inputs, *arguments, **options)
        label_count = self._get_num_items_in_batch([inputs], self.args.device)
        loss, *outputs = super().prediction_step(model, inputs, *arguments, **options)
        if loss is not None and label_count is None:
            self._evaluation.add_loss(float(loss), None)
        elif loss is not None:
            # Trainer has divided the count among the tensor-parallel ranks, which all see all.
            self._evaluation.add_loss(float(loss) / self.get_tp_size(), float(label_count.sum()))
        return loss, *outputs

    @property
    def _sharing_count(self) -> int:
        """The ranks that share a model. They are neighbours."""
        return int(self.get_tp_size() * self.get_cp_size())

    def _stream_of(self, dataset: Dataset, shuffle: bool = False, seed: int = 0) -> Stream:
        if (count := self._sharing_count) == 1:
            return dataset.stream(shuffle=shuffle, seed=seed)
        rank, world_size = self.args.process_index // count, self.args.world_size // count
        return dataset.stream(shuffle=shuffle, seed=seed, rank=rank, world_size=world_size)

    def _collator(self) -> Any:
        # The fields that it reads are no arguments of the model, and would be removed.
        if isinstance(self.data_collator, PackedCollate):
            return self.data_collator
        return self._get_collator_with_removed_columns(self.data_collator)

    def _loader_of(self, stream: Stream, batch_size: int, **options: Any) -> StreamLoader:
        description, args = lend(stream, None).description, self.args
        if description.options.columns and not isinstance(self.data_collator, PackedCollate):
            raise ValueError("a data_collator takes a list of samples; leave out columns=True")
        loader = _Loader(
            stream,
            None if description.arrangement.options.plan else batch_size,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory and args.device.type != "cpu",
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            **options,
        )
        seed_workers(loader, args.seed, stream.rank)
        self.accelerator.prepare(loader)
        return loader

    def _evaluation_of(self, rows: Dataset | Stream) -> "_Evaluation":
        stream = self._stream_of(rows) if isinstance(rows, Dataset) else rows
        changes = {"columns": False} if isinstance(self.data_collator, PackedCollate) else {}
        stream = copy_with(stream, uneven="mask", drop_last=False, **changes)
        if lend(stream, None).is_endless:
            raise ValueError("evaluation would never end; give its stream epochs=1 or a limit")
        collate = _WithoutPadding(self._collator())
        loader = self._loader_of(stream, self.args.eval_batch_size, collate_fn=collate)
        return _Evaluation(loader, self.accelerator, self._sharing_count)

    def _set_epochs(self, epochs: "_Epochs | None") -> None:
        if self._epochs:
            self.remove_callback(self._epochs)
        self._epochs = epochs
        if epochs:
            # The other callbacks read the epoch that it sets.
            self.callback_handler.callbacks.insert(0, epochs)


class _Loader(StreamLoader):
    def set_epoch(self, epoch: int) -> None:
        """Trainer's count of loops starts at 0 after a resume, and each loop moves on anyway."""


class _Epochs(transformers.TrainerCallback):  # type: ignore[misc]
    """Where training stands in the data. It ends Trainer's epochs, and tells it their number."""

    def __init__(self, loader: StreamLoader, epoch_count: int) -> None:
        self._loader, self._progress = loader, progress_of(loader)
        self._epoch_count = epoch_count
        self._first_epoch = loader.epoch
        self._done_count_before = 0

    @property
    def done_count(self) -> int:
        if self._progress.is_endless:
            return 0
        return (self._loader.epoch - self._first_epoch) // self._progress.epochs_in_loop

    def save(self, path: Path) -> None:
        state = {"first_epoch": self._first_epoch, "loader": self._loader.state_dict()}
        path.write_text(json.dumps(state))

    def load(self, path: Path) -> None:
        try:
            state = json.loads(path.read_text())
            self._first_epoch, own = state["first_epoch"], state["loader"]
        except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
            raise CheckpointError(
                f"{path} is missing or damaged, so the place in the data is not known; resume with "
                "the Trainer that saved it, or give ignore_data_skip=True to begin the epoch anew"
            ) from error
        self._loader.load_state_dict(own)
        if self._progress.steps_left() == 0:
            self._progress.move_on()
        self._progress.make_steady()

    def pass_over(self, epoch_count: int) -> None:
        for _ in range(epoch_count):
            self._progress.move_on()

    def end_if_done(self, batches: Iterator[Any]) -> None:
        """After an epoch's last batch, move on, so that a checkpoint stands at the next epoch."""
        if self._progress.steps_left() == 0:
            next(batches, None)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.num_train_epochs = self._epoch_count

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Another callback may have ended the last epoch early.
        self._progress.begin_loop(keeps_place=False)
        self._done_count_before = self.done_count
        seed_workers(self._loader, args.seed, self._progress.rank.rank, state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if (left_count := self._progress.steps_left()) is None:
            state.epoch = state.global_step / state.max_steps
        elif self.done_count > self._done_count_before:
            state.epoch, control.should_epoch_stop = float(self.done_count), True
        else:
            state.epoch = self.done_count + max(0.0, 1 - left_count / len(self._loader))


@dataclass(frozen=True)
class _WithoutPadding:
    """Gives the batch of a step's own rows, and their number."""

    collate: Callable[[Any], Any]

    def __call__(self, step: list[Any]) -> tuple[Any, int]:
        if step and isinstance(step[0], list):
            own = [samples for group in step if (samples := _own_of(group))]
            row_count = sum(map(len, own))
        else:
            own = _own_of(step)
            row_count = len(own)
        # A rank with nothing but padding still runs the model, as the others wait for it.
        return self.collate(own or _unmarked(step)), row_count


def _own_of(samples: list[Any]) -> list[Any]:
    if not all(isinstance(sample, Mapping) and PADDING in sample for sample in samples):
        raise TypeError("for evaluation, the stream's transform must return a dict")
    return _unmarked([sample for sample in samples if not sample[PADDING]])


def _unmarked(step: list[Any]) -> list[Any]:
    return [
        _unmarked(each) if isinstance(each, list) else {x: each[x] for x in each if x != PADDING}
        for each in step
    ]


class _Evaluation:
    """The loader of one evaluation, which also gathers the results of its own rows."""

    def __init__(self, loader: StreamLoader, accelerator: Any, sharing_count: int) -> None:
        self._loader, self._accelerator, self._sharing_count = loader, accelerator, sharing_count
        self._has_groups = bool(progress_of(loader).description.arrangement.options.plan)
        self._row_count = 0
        """Of the batch at hand."""
        self._is_loss_next = False
        self._row_total, self._loss_total, self._weight_total = 0, 0.0, 0.0

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        for batch, row_count in self._loader:
            self._row_count = row_count
            self._row_total += row_count
            yield batch

    def add_loss(self, loss: float, label_count: float | None) -> None:
        """`loss` is the mean over the batch's labels, or without a count, over its rows."""
        weight = self._row_count if label_count is None else label_count
        if self._row_count and weight:
            self._loss_total += loss * weight
            self._weight_total += weight
        self._is_loss_next = True

    def gather(self, results: Any) -> Any:
        if self._is_loss_next:
            # Trainer has repeated it for the rows of a full batch.
            results, self._is_loss_next = results[:1].repeat(max(1, self._row_count)), False
        return recursively_apply(self._gather_tensor, results, error_on_other_type=True)

    def totals(self) -> tuple[int, float | None]:
        """The number of rows on all ranks, and their loss."""
        mean = self._loss_total / (self._weight_total or 1)
        # Some devices have no float64, and float32 would round a count.
        row_count = int(self._from_ranks(self._row_total)[:: self._sharing_count].sum())
        means, weights = (self._from_ranks(x).double() for x in (mean, self._weight_total))
        return row_count, float(means @ weights / weights.sum()) if weights.any() else None

    def _from_ranks(self, number: float) -> torch.Tensor:
        own = torch.tensor([number], device=self._accelerator.device)
        gathered: torch.Tensor = self._accelerator.gather(own).cpu()
        return gathered

    def _gather_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor if tensor.ndim else tensor[None]
        counts = self._from_ranks(len(tensor) if self._row_count else 0)
        padded = self._accelerator.pad_across_processes(tensor).contiguous()
        by_rank: torch.Tensor = self._accelerator.gather(padded).unflatten(0, (len(counts), -1))
        is_own = torch.arange(len(padded)) < counts[:, None]
        by_rank, is_own = by_rank[:: self._sharing_count], is_own[:: self._sharing_count]
        # Ranks take turns at whole groups, or else at rows.
        return by_rank[is_own] if self._has_groups else by_rank.transpose(0, 1)[is_own.T]
