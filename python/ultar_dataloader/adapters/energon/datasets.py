"""Energon's functions that make a dataset, and the stream that stands for each."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Any

from megatron import energon
from megatron.energon.metadataset.loader_interface import DatasetBlendMode
from megatron.energon.task_encoder.loader import _split_deprecated_dataset_kwargs, _split_kwargs

from ultar_dataloader.adapters.energon.encoding import Encoding
from ultar_dataloader.adapters.energon.refusal import refusal
from ultar_dataloader.dataset import _of_view, mix
from ultar_dataloader.order.blend import Phase
from ultar_dataloader.order.schedule import Schedule
from ultar_dataloader.stream.mix import Mix
from ultar_dataloader.stream.options import Transform
from ultar_dataloader.util.arguments import whole

_PERIOD_MAX = 2**31
"""The most that the engine's weights may add up to."""


class _Counts(Schedule):
    """`mix` rounds large weights. In a single pass, that would lose some rows and repeat others."""

    def phases(self, row_counts: Any, means: Any) -> tuple[Phase, ...]:
        counts = list(map(int, self.weights[0]))
        if not (divisor := math.gcd(*counts)):
            raise ValueError("the split has no samples; check its subset and its excludes")
        if sum(counts) // divisor > _PERIOD_MAX:
            raise refusal(f"one pass over a blend of {sum(counts):,} samples", "give repeat=True")
        return ((0, tuple(count // divisor for count in counts)),)


@dataclass(frozen=True, kw_only=True)
class EncodedDataset:
    """What `get_loader` and `get_savable_loader` take."""

    encoding: Encoding
    worker_config: Any
    row_counts: list[int]
    """What each folder gives in one pass."""
    weights: list[float] | None = None
    shuffle: bool = False
    repeat: bool = False
    loop_length: int | None = None
    """The batches after which a loop ends, on each rank."""
    restarts: bool = False
    """Whether each loop begins at the start, as in validation."""

    def __len__(self) -> int:
        """This rank's batches in a loop; without an end, those in one pass."""
        if self.repeat and self.loop_length:
            return self.loop_length
        config, size = self.worker_config, self.encoding.batch_size or 1
        count, rest = divmod(sum(self.row_counts), size * config.world_size)
        if not self.encoding.drop_last:
            count += rest > config.rank
        return min(count, self.loop_length or count)

    def stream(self, transform: Transform) -> Mix:
        config, counts, size = self.worker_config, self.row_counts, self.encoding.batch_size
        datasets = [folder.dataset for folder in self.encoding.folders]
        options: Any = {
            "shuffle": self.shuffle,
            "seed": config.seed_offset % 2**64,
            "rank": config.rank,
            "world_size": config.world_size,
            "batch_size": size,
            # Without an end it drops nothing, and keeps a batch full if a sample is skipped.
            "drop_last": bool(size) and (self.repeat or self.encoding.drop_last),
            "transform": transform,
            "seed_globals": True,
        }
        if self.repeat:
            return mix(datasets, self.weights or counts, **options)
        options |= {"epoch_rows": sum(counts), "uneven": "keep"}
        if not self.restarts or self.shuffle:
            recipes = {i: dataset._recipe for i, dataset in enumerate(datasets)}
            return Mix(recipes, _Counts([(1,)] * len(counts), {0: counts}), options, _of_view)
        starts = itertools.accumulate(counts[:-1], initial=0)
        one_by_one = {
            start: [i == j for j in range(len(counts))]
            for i, start in enumerate(starts)
            if counts[i]
        }
        return mix(datasets, schedule=one_by_one, **options)


def get_train_dataset(
    path: Any,
    *,
    split_part: str = "train",
    worker_config: Any,
    batch_size: int | None,
    batch_drop_last: bool = False,
    packing_buffer_size: int | None = None,
    shuffle_buffer_size: int | None = None,
    max_samples_per_sequence: int | None = None,
    virtual_epoch_length: int = 0,
    shuffle_over_epochs_multiplier: int | None = 1,
    task_encoder: Any = None,
    repeat: bool = True,
    **options: Any,
) -> EncodedDataset:
    """As Energon's. All rows are shuffled, so the sizes of buffers and sequences do not count."""
    encoder = _encoder(task_encoder, "build_train_datasets")
    options |= {"shuffle_over_epochs_multiplier": shuffle_over_epochs_multiplier}
    loaded = _load(path, encoder, worker_config, options, training=True, split_part=split_part)
    is_weighted = loaded.blend_mode == DatasetBlendMode.DATASET_WEIGHT
    if is_weighted and not repeat:
        raise ValueError(f"{str(path)!r} blends by weights, which needs repeat=True")
    sources = loaded.datasets
    encoding = _encoding(
        sources, encoder, worker_config, batch_size, batch_drop_last, packing_buffer_size
    )
    repetitions = [1 if x.repetitions is None else x.repetitions for x in sources]
    lengths = [len(folder.dataset) for folder in encoding.folders]
    weights = [1.0 if x.weight is None else float(x.weight) for x in sources]
    return EncodedDataset(
        encoding=encoding,
        worker_config=worker_config,
        row_counts=[math.floor(x * y) for x, y in zip(lengths, repetitions, strict=True)],
        weights=None if loaded.blend_mode == DatasetBlendMode.SAMPLE_REPETITIONS else weights,
        shuffle=(shuffle_buffer_size or 0) > 1
        or any(x.dataset.shuffle_over_epochs is not None for x in sources),
        repeat=repeat,
        loop_length=virtual_epoch_length if virtual_epoch_length > 0 else None,
    )


def get_val_dataset(path: Any, **options: Any) -> EncodedDataset:
    """As Energon's: each sample once over all ranks, in order."""
    return _val_datasets(path, is_joint=True, **options)[0][0]


def get_val_datasets(path: Any, **options: Any) -> list[tuple[EncodedDataset, Any]]:
    """As Energon's: one for each folder, with Energon's description of that."""
    return _val_datasets(path, is_joint=False, **options)


def RepeatDataset(
    dataset: EncodedDataset, *, repeats: Any = None, restart: bool = True, worker_config: Any
) -> EncodedDataset:
    """As Energon's, without an end."""
    if repeats is not None or require_own(dataset).loop_length:
        raise refusal("RepeatDataset with repeats, or around a dataset with a limit")
    return dataclasses.replace(dataset, repeat=True)


def LimitDataset(
    dataset: EncodedDataset, length: int, *, reset_after_epoch: bool = False, worker_config: Any
) -> EncodedDataset:
    """As Energon's, which starts over after each loop whatever `reset_after_epoch` says."""
    length = min(whole("length", length, least=1), require_own(dataset).loop_length or length)
    return dataclasses.replace(dataset, loop_length=length, restarts=True)


def require_own(dataset: Any) -> EncodedDataset:
    if not isinstance(dataset, EncodedDataset):
        remedy = "take get_train_dataset or get_val_dataset from the adapter too"
        raise refusal(f"a {type(dataset).__name__} that Energon has made", remedy)
    return dataset


def _val_datasets(
    path: Any,
    *,
    is_joint: bool,
    split_part: str = "val",
    worker_config: Any,
    batch_size: int | None,
    batch_drop_last: bool = False,
    packing_buffer_size: int | None = None,
    limit: int | None = None,
    task_encoder: Any = None,
    **options: Any,
) -> list[tuple[EncodedDataset, Any]]:
    encoder = _encoder(task_encoder, "build_val_datasets")
    loaded = _load(path, encoder, worker_config, options, training=False, split_part=split_part)
    made = []
    for sources in [loaded.datasets] if is_joint else [[x] for x in loaded.datasets]:
        encoding = _encoding(
            sources, encoder, worker_config, batch_size, batch_drop_last, packing_buffer_size
        )
        dataset = EncodedDataset(
            encoding=encoding,
            worker_config=worker_config,
            row_counts=[len(folder.dataset) for folder in encoding.folders],
            loop_length=limit if limit and limit > 0 else None,
            restarts=True,
        )
        made.append((dataset, sources[0].dataset))
    return made


def _encoder(given: Any, builder: str) -> Any:
    encoder = energon.DefaultTaskEncoder() if given is None else given
    for name in (builder, "_load_dataset"):
        if encoder._is_overridden(getattr(encoder, name)):
            raise refusal(f"{type(encoder).__name__}, which overrides {name}")
    return encoder


def _load(path: Any, encoder: Any, config: Any, options: dict[str, Any], **split: Any) -> Any:
    loader = energon.load_dataset(path, **_split_kwargs(options))
    _split_deprecated_dataset_kwargs(options, encoder, config)
    return loader.get_datasets(worker_config=config, decoder=encoder.decoder, **split, **options)


def _encoding(
    sources: Any, encoder: Any, config: Any, size: int | None, drops: bool, packing: int | None
) -> Encoding:
    batching = {"batch_size": size, "batch_drop_last": drops, "packing_buffer_size": packing}
    return Encoding(sources, encoder, config, **batching)
